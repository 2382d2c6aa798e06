#include "onnx/strings.h"

#include "onnx/narrow.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_NUMBER = 32, MOST_QUOTED_BYTES = 80 };

Value *string_input(Lowering *l, int index) {
    Value *x = input(l, index);
    REQUIRE(l, dtype_of(x) == DTYPE_STRING, "expected strings as input %d, found %s", index,
            dtype_name(dtype_of(x)));
    return x;
}

const StringId *attribute_ids(Lowering *l, const Attribute *attribute) {
    StringId *ids = b_allocate(l->b, (size_t)attribute->count, sizeof *ids);
    for (int i = 0; ids && i < attribute->count; i++)
        ids[i] = string_id(attribute_string(attribute, i));
    return ids;
}

Value *b_comparable(Builder *b, Value *x) {
    return dtype_of(x) == DTYPE_STRING ? b_bitcast(b, x, DTYPE_I64) : x;
}

bool run_in_locale(const char *name, HostKernel *kernel, const void *context, HostFrame *frame) {
    locale_t locale = newlocale(LC_CTYPE_MASK, name, (locale_t)0);
    if (!locale)
        return errno == ENOMEM ? FAIL_MEMORY(frame->error)
                               : FAIL(frame->error, STATUS_UNSUPPORTED,
                                      "this system lacks the locale %s", name);
    locale_t previous = uselocale(locale);
    bool ok = kernel(context, frame);
    uselocale(previous);
    freelocale(locale);
    return ok;
}

/* ---- Cast. The kernels see only float64, int64 and uint64. ---- */

/* Floats have eight digits, as in ONNX Runtime. */
static int write_number(char text[LONGEST_NUMBER], DType dtype, Number number) {
    if (dtype == DTYPE_I64)
        return snprintf(text, LONGEST_NUMBER, "%" PRId64, number.integer);
    if (dtype == DTYPE_U64)
        return snprintf(text, LONGEST_NUMBER, "%" PRIu64, (uint64_t)number.integer);
    if (isfinite(number.real))
        return snprintf(text, LONGEST_NUMBER, "%.8g", number.real);
    return snprintf(text, LONGEST_NUMBER, "%s",
                    isnan(number.real) ? "NaN"
                    : number.real > 0  ? "INF"
                                       : "-INF");
}

static bool write_numbers(const void *context, HostFrame *frame) {
    (void)context;
    const Tensor *x = frame->inputs;
    for (int64_t i = 0, count = shape_elements(&x->shape); i < count; i++) {
        char text[LONGEST_NUMBER];
        int length = write_number(text, x->dtype, element_get(x->dtype, x->data, i));
        if (!host_set_string(frame, frame->outputs, i, (String){text, (size_t)length}))
            return false;
    }
    return true;
}

static bool is_all_read(String string, const char *end) {
    bool has_number = end != string.data;
    while (isspace((unsigned char)*end))
        end++;
    return has_number && end == string.data + string.size;
}

/* An integer keeps all its digits. One that is written as a float is truncated. */
static bool read_number(String string, const Tensor *y, int64_t index) {
    char *end;
    Number number = {.integer = y->dtype == DTYPE_U64 ? (int64_t)strtoull(string.data, &end, 10)
                                                      : strtoll(string.data, &end, 10)};
    if (y->dtype != DTYPE_F64 && is_all_read(string, end))
        element_set(y->dtype, y->data, index, number);
    else
        element_set_real(y->dtype, y->data, index, strtod(string.data, &end));
    return is_all_read(string, end);
}

static bool read_numbers(const void *context, HostFrame *frame) {
    (void)context;
    for (int64_t i = 0, count = shape_elements(&frame->inputs->shape); i < count; i++) {
        String string;
        if (!host_string(frame, frame->inputs, i, &string))
            return false;
        if (!read_number(string, frame->outputs, i))
            return FAIL(frame->error, STATUS_BAD_INPUT,
                        "expected a number as element %" PRId64 ", found \"%.*s\"", i,
                        MOST_QUOTED_BYTES, string.data);
    }
    return true;
}

static bool convert(const void *context, HostFrame *frame) {
    bool writes = frame->outputs->dtype == DTYPE_STRING;
    return run_in_locale("C", writes ? write_numbers : read_numbers, context, frame);
}

static DType widest_like(DType dtype) {
    if (dtype_is(dtype_carrier(dtype), FAMILY_FLOAT))
        return DTYPE_F64;
    return dtype == DTYPE_U64 ? DTYPE_U64 : DTYPE_I64;
}

Value *cast_strings(Lowering *l, Value *x, DType dtype) {
    Builder *b = l->b;
    if (dtype_of(x) == dtype)
        return x;
    if (dtype == DTYPE_STRING)
        return b_host_op(b, (HostFunction){"write_numbers", convert}, dtype, shape_of(x),
                         VALUES(b_cast(b, x, widest_like(dtype_of(x)))));
    Value *numbers =
        b_host_op(b, (HostFunction){"read_numbers", convert},
                  dtype == DTYPE_BOOL ? DTYPE_F64 : widest_like(dtype), shape_of(x), VALUES(x));
    return cast_as_told(l, numbers, dtype);
}
