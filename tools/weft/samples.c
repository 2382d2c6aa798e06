#include "tools/weft/samples.h"

#include "tools/weft/elements.h"
#include "tools/weft/message.h"
#include "tools/weft/strings.h"

#include <string.h>

size_t count_elements(const Shape *shape, size_t first, size_t end) {
    size_t count = 1;
    for (size_t axis = first; axis < end; axis++)
        count *= shape->dims[axis];
    return count;
}

bool take_samples(const weft_tensor *tensor, SampleRange range, weft_tensor **taken) {
    Shape shape = shape_of(tensor);
    weft_type type = weft_tensor_type(tensor);
    int64_t length = shape.dims[range.axis];
    shape.dims[range.axis] = range.count;
    if (!succeeded(weft_tensor_create(type, shape.rank, shape.dims, taken)))
        return false;
    size_t rows = count_elements(&shape, 0, range.axis);
    size_t run = count_elements(&shape, range.axis + 1, shape.rank) * weft_type_size(type);
    const char *from = weft_tensor_data(tensor);
    char *to = weft_tensor_data(*taken);
    for (size_t row = 0; run > 0 && row < rows; row++)
        for (int64_t i = 0; i < range.count; i++, to += run)
            memcpy(to, from + (row * length + smaller(range.first + i, length - 1)) * run, run);
    return own_strings(*taken, 0, elements_of(*taken).count);
}

bool put_sample(weft_tensor *tensor, int axis, int64_t position, const weft_tensor *sample) {
    Shape shape = shape_of(tensor);
    size_t rows = count_elements(&shape, 0, axis);
    size_t run = rows ? weft_tensor_bytes(sample) / rows : 0;
    const char *from = weft_tensor_data(sample);
    char *to = weft_tensor_data(tensor);
    size_t count = count_elements(&shape, axis + 1, shape.rank);
    for (size_t row = 0; run > 0 && row < rows; row++) {
        size_t place = row * shape.dims[axis] + position;
        memcpy(to + place * run, from + row * run, run);
        if (!own_strings(tensor, place * count, count))
            return false;
    }
    return true;
}

bool fill_samples(weft_tensor **tensor, int axis, int64_t count) {
    weft_tensor *given = *tensor;
    if (weft_tensor_dims(given)[axis] == count)
        return true;
    bool ok = take_samples(given, (SampleRange){axis, 0, count}, tensor);
    weft_tensor_free(given);
    return ok;
}

int64_t round_up(int64_t count, int64_t multiple) {
    return count % multiple ? count - count % multiple + multiple : count;
}

int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}
