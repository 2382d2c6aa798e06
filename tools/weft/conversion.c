#include "tools/weft/conversion.h"

#include "tools/weft/elements.h"
#include "tools/weft/message.h"
#include "tools/weft/narrow.h"

#include <math.h>

bool is_index_type(weft_type type) {
    return type == WEFT_INT32 || type == WEFT_INT64;
}

weft_type converted_type(weft_type given, weft_type wanted) {
    bool are_kindred = (is_floating(given) && is_floating(wanted)) ||
                       (is_index_type(given) && is_index_type(wanted));
    if (is_narrow(wanted))
        are_kindred |= given == WEFT_UINT8 || (!is_floating(wanted) && !is_floating(given) &&
                                               given != WEFT_BOOL && given != WEFT_STRING);
    return are_kindred ? wanted : given;
}

static bool convert_element(Elements from, Elements to, size_t index) {
    double value = element_read(from, index);
    if (from.type == WEFT_UINT8 && is_narrow(to.type)) {
        ((uint8_t *)to.data)[index] = (uint8_t)value;
        return is_narrow_code(to.type, (uint8_t)value);
    }
    element_write(to, index, value);
    double stored = element_read(to, index);
    return is_floating(to.type) ? isfinite(stored) || !isfinite(value) : stored == value;
}

bool convert_tensor(const char *label, weft_type type, weft_tensor **tensor) {
    weft_tensor *given = *tensor;
    if (weft_tensor_type(given) == type)
        return true;
    bool ok = succeeded(
        weft_tensor_create(type, weft_tensor_rank(given), weft_tensor_dims(given), tensor));
    Elements from = elements_of(given), to = ok ? elements_of(*tensor) : from;
    for (size_t i = 0; ok && i < from.count; i++) {
        if (convert_element(from, to, i))
            continue;
        char text[ELEMENT_TEXT_SIZE];
        element_format(from, i, text);
        ok = fail("%s: expected numbers that fit the input's %s; found %s", label,
                  weft_type_name(type), text);
    }
    weft_tensor_free(given);
    return ok;
}
