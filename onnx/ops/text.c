/* Operators on the characters of strings, which the host computes. */
#include "onnx/operators.h"
#include "onnx/strings.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

/* Scratch memory that one string after another is put together in. */
typedef struct {
    char *data;
    size_t capacity;
} Draft;

static bool draft_reserve(HostFrame *frame, Draft *draft, size_t bytes) {
    if (draft->data && bytes <= draft->capacity)
        return true;
    draft->capacity = bytes + bytes / 2;
    draft->data = host_allocate(frame, 1, draft->capacity);
    return draft->data != NULL;
}

/* ---- StringConcat ---- */

static bool concatenate(const void *context, HostFrame *frame) {
    (void)context;
    Draft draft = {0};
    for (int64_t i = 0, count = shape_elements(&frame->outputs->shape); i < count; i++) {
        String left, right;
        if (!host_string(frame, &frame->inputs[0], i, &left) ||
            !host_string(frame, &frame->inputs[1], i, &right) ||
            !draft_reserve(frame, &draft, left.size + right.size))
            return false;
        memcpy(mempcpy(draft.data, left.data, left.size), right.data, right.size);
        if (!host_set_string(frame, frame->outputs, i,
                             (String){draft.data, left.size + right.size}))
            return false;
    }
    return true;
}

static Value *lower_string_concat(Lowering *l) {
    Builder *b = l->b;
    Value *x = string_input(l, 0), *y = string_input(l, 1);
    Shape shape = shape_of(b_binary(b, FN_EQUAL, b_comparable(b, x), b_comparable(b, y)));
    x = b_broadcast(b, x, shape);
    y = b_broadcast(b, y, shape);
    return b_host_op(b, (HostFunction){"concatenate", concatenate}, DTYPE_STRING, shape,
                     VALUES(x, y));
}

/* ---- StringSplit ---- */

typedef struct {
    String delimiter; /* empty for runs of white space */
    int64_t most_splits;
} Splitting;

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static String trimmed(String string) {
    while (string.size > 0 && is_space(*string.data))
        string = (String){string.data + 1, string.size - 1};
    while (string.size > 0 && is_space(string.data[string.size - 1]))
        string.size--;
    return string;
}

/* Takes the next part off the front. After the last, `rest` has no data. */
static String take_part(const Splitting *splitting, String *rest, bool is_last) {
    String whole = *rest, delimiter = splitting->delimiter;
    size_t size = is_last ? whole.size : 0;
    if (delimiter.size > 0 && !is_last) {
        const char *found = memmem(whole.data, whole.size, delimiter.data, delimiter.size);
        size = found ? (size_t)(found - whole.data) : whole.size;
    }
    while (delimiter.size == 0 && size < whole.size && !is_space(whole.data[size]))
        size++;
    size_t taken = size + delimiter.size;
    *rest = size < whole.size ? (String){whole.data + taken, whole.size - taken} : (String){0};
    if (delimiter.size == 0)
        *rest = trimmed(*rest);
    return (String){whole.data, size};
}

/* Counts the parts of an element and, once the first output has its shape, writes them. */
static bool split_element(const Splitting *splitting, HostFrame *frame, int64_t index) {
    const Tensor *parts = &frame->outputs[0];
    String rest;
    if (!host_string(frame, frame->inputs, index, &rest))
        return false;
    if (splitting->delimiter.size == 0)
        rest = trimmed(rest).size > 0 ? trimmed(rest) : (String){0};
    int64_t count = 0, width = parts->shape.dim[parts->shape.rank - 1];
    for (; rest.data; count++) {
        String part = take_part(splitting, &rest, count == splitting->most_splits);
        if (parts->data && !host_set_string(frame, parts, index * width + count, part))
            return false;
    }
    ((int64_t *)frame->outputs[1].data)[index] = count;
    return true;
}

static bool split(const void *context, HostFrame *frame) {
    Shape shape = frame->inputs->shape;
    int64_t count = shape_elements(&shape), width = 0;
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++) {
        ok = split_element(context, frame, i);
        width = max_int(width, ((const int64_t *)frame->outputs[1].data)[i]);
    }
    shape.dim[shape.rank++] = width;
    ok = ok && host_shape_output(frame, 0, &shape);
    for (int64_t i = 0; ok && i < count; i++)
        ok = split_element(context, frame, i);
    return ok;
}

static Value *lower_string_split(Lowering *l) {
    Value *x = string_input(l, 0);
    const Attribute *delimiter = find_attribute(l, "delimiter", ATTRIBUTE_STRING);
    Splitting *splitting = b_allocate(l->b, 1, sizeof *splitting);
    if (!splitting || !require_rank(l, x, 0, MAX_RANK - 1, "an input"))
        return NULL;
    *splitting = (Splitting){delimiter ? attribute_string(delimiter, 0) : (String){0},
                             int_attribute(l, "maxsplit", -1)};
    Type types[] = {{.dtype = DTYPE_STRING, .shape = shape_of(x)},
                    {.dtype = DTYPE_I64, .shape = shape_of(x)}};
    types[0].shape.dim[types[0].shape.rank++] = OPEN_LENGTH;
    Value **results =
        b_host_call(l->b, &(HostFunction){"split", split, splitting, 2, types}, VALUES(x));
    if (!results)
        return NULL;
    set_output(l, 1, results[1]);
    return results[0];
}

/* ---- StringNormalizer ---- */

enum { CASE_KEPT, CASE_LOWER, CASE_UPPER, MOST_UTF8_BYTES = 4 };

typedef struct {
    const Attribute *stop_words; /* may be null */
    int compared_case, result_case;
} Normalizing;

/* One character for each, as in ONNX Runtime: "ß" stays as it is. */
static bool change_case(HostFrame *frame, Draft *draft, int wanted, String *string) {
    if (wanted == CASE_KEPT)
        return true;
    if (!draft_reserve(frame, draft, MOST_UTF8_BYTES * string->size + MB_LEN_MAX))
        return false;
    size_t size = 0;
    mbstate_t reading = {0}, writing = {0};
    for (size_t at = 0, length; at < string->size; at += length ? length : 1) {
        wchar_t character;
        length = mbrtowc(&character, string->data + at, string->size - at, &reading);
        if (length > MOST_UTF8_BYTES)
            return FAIL(frame->error, STATUS_BAD_INPUT, "expected UTF-8, found \"%.80s\"",
                        string->data);
        wint_t changed = (wanted == CASE_LOWER ? towlower : towupper)((wint_t)character);
        size += wcrtomb(draft->data + size, (wchar_t)changed, &writing);
    }
    *string = (String){draft->data, size};
    return true;
}

static int compare_ids(const void *left, const void *right) {
    StringId a = *(const StringId *)left, b = *(const StringId *)right;
    return (a > b) - (a < b);
}

/* Sets `*id` to what stands for the string in the comparison with the stop words. */
static bool compared_id(const Normalizing *normalizing, HostFrame *frame, Draft *draft,
                        String string, StringId *id) {
    return change_case(frame, draft, normalizing->compared_case, &string) &&
           strings_add(frame->strings, string, id, frame->error);
}

static bool normalize_words(const void *context, HostFrame *frame) {
    const Normalizing *normalizing = context;
    size_t stop_count = normalizing->stop_words ? (size_t)normalizing->stop_words->count : 0;
    Shape shape = frame->inputs->shape;
    int64_t count = shape_elements(&shape), kept_count = 0;
    StringId *stops = host_allocate(frame, stop_count, sizeof *stops);
    Tensor kept = {.data = host_allocate(frame, (size_t)count + 1, sizeof(StringId))};
    Draft draft = {0};
    bool ok = stops && kept.data;
    for (size_t i = 0; ok && i < stop_count; i++)
        ok = compared_id(normalizing, frame, &draft,
                         attribute_string(normalizing->stop_words, (int)i), &stops[i]);
    if (ok)
        qsort(stops, stop_count, sizeof *stops, compare_ids);
    for (int64_t i = 0; ok && i < count; i++) {
        String word;
        StringId id = 0;
        ok = host_string(frame, frame->inputs, i, &word) &&
             (stop_count == 0 || compared_id(normalizing, frame, &draft, word, &id));
        if (ok && !bsearch(&id, stops, stop_count, sizeof *stops, compare_ids))
            ok = change_case(frame, &draft, normalizing->result_case, &word) &&
                 host_set_string(frame, &kept, kept_count++, word);
    }
    /* Where nothing is left, one empty string stands. */
    shape.dim[shape.rank - 1] = max_int(kept_count, 1);
    if (!ok || !host_shape_output(frame, 0, &shape))
        return false;
    memcpy(frame->outputs->data, kept.data, tensor_bytes(frame->outputs));
    return true;
}

static bool normalize(const void *context, HostFrame *frame) {
    return run_in_locale("C.UTF-8", normalize_words, context, frame);
}

/* Only these two languages map single letters otherwise than Unicode does by default. */
static bool has_dotless_i(const char *locale) {
    return (strncmp(locale, "tr", 2) == 0 || strncmp(locale, "az", 2) == 0) &&
           strchr("_-.", locale[2]);
}

static Value *lower_string_normalizer(Lowering *l) {
    static const Choice cases[] = {
        {"NONE", CASE_KEPT}, {"LOWER", CASE_LOWER}, {"UPPER", CASE_UPPER}, {0}};
    Value *x = string_input(l, 0);
    Shape shape = shape_of(x);
    const Attribute *locale = find_attribute(l, "locale", ATTRIBUTE_STRING);
    Normalizing *normalizing = b_allocate(l->b, 1, sizeof *normalizing);
    if (!normalizing ||
        !REQUIRE_SHAPE(l, shape.rank == 1 || (shape.rank == 2 && dim_may_equal(shape.dim[0], 1)),
                       "expected an input of shape [C] or [1,C], found %s", SHAPE_OF(x)) ||
        !REQUIRE_SUPPORT(l, !locale || !has_dotless_i(locale->strings[0]),
                         "weft cannot change the case of letters for the locale \"%s\"",
                         locale->strings[0]))
        return NULL;
    *normalizing = (Normalizing){find_attribute(l, "stopwords", ATTRIBUTE_STRINGS),
                                 int_attribute(l, "is_case_sensitive", 0) ? CASE_KEPT : CASE_LOWER,
                                 choice_attribute(l, "case_change_action", cases)};
    if (shape.rank == 2)
        shape.dim[0] = 1;
    shape.dim[shape.rank - 1] = OPEN_LENGTH;
    return b_host_op(l->b, (HostFunction){"normalize", normalize, normalizing}, DTYPE_STRING, shape,
                     VALUES(x));
}

const Operator text_operators[] = {
    {"StringConcat", 20, 2, lower_string_concat},
    {"StringNormalizer", 10, 1, lower_string_normalizer},
    {"StringSplit", 20, 1, lower_string_split},
    {0},
};
