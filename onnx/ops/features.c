/* Operators that turn words and categories into features. The host looks them up in sorted tables.
 */
#include "onnx/formulas.h"
#include "onnx/operators.h"
#include "onnx/strings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Tables ---- */

typedef struct {
    const int64_t *key;
    int64_t length; /* of the key */
    int64_t value;  /* its position in the model's list */
} Row;

typedef struct {
    Row *rows;
    size_t count;
} Table;

static int compare_keys(const void *left, const void *right) {
    const Row *a = left, *b = right;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->key, b->key, (size_t)a->length * sizeof *a->key);
}

/* The keys lie in one array, in the order in which the model lists them. */
static int compare_rows(const void *left, const void *right) {
    const Row *a = left, *b = right;
    int order = compare_keys(a, b);
    return order != 0 ? order : (a->key > b->key) - (a->key < b->key);
}

/* Of rows with one key, the last stays. */
static void sort_table(Table *table) {
    qsort(table->rows, table->count, sizeof(Row), compare_rows);
    size_t kept = 0;
    for (size_t i = 0; i < table->count; i++)
        if (i + 1 == table->count || compare_keys(&table->rows[i], &table->rows[i + 1]) != 0)
            table->rows[kept++] = table->rows[i];
    table->count = kept;
}

static const Row *find_row(const Table *table, const int64_t *key, int64_t length) {
    return bsearch(&(Row){key, length}, table->rows, table->count, sizeof(Row), compare_keys);
}

/* All NaNs are one key, and so are the two zeros. */
static int64_t key_at(const Tensor *tensor, int64_t index) {
    Number number = element_get(tensor->dtype, tensor->data, index);
    if (dtype_is(tensor->dtype, FAMILY_FLOAT))
        number.real = isnan(number.real) ? NAN : number.real + 0.0;
    return number.integer;
}

static int64_t *keys_of(Lowering *l, const Tensor *tensor) {
    int64_t count = shape_elements(&tensor->shape);
    int64_t *keys = b_allocate(l->b, (size_t)count, sizeof *keys);
    for (int64_t i = 0; keys && i < count; i++)
        keys[i] = key_at(tensor, i);
    return keys;
}

/* A vector, of DTYPE_NONE if the node has no such attribute. */
static Tensor listed(Lowering *l, const char *name, AttributeKind kind) {
    const Attribute *attribute = find_attribute(l, name, kind);
    if (!attribute)
        return (Tensor){0};
    Shape shape = SHAPE(attribute->count);
    if (kind == ATTRIBUTE_INT || kind == ATTRIBUTE_INTS)
        return (Tensor){DTYPE_I64, shape, (void *)attribute->ints};
    if (kind == ATTRIBUTE_FLOAT || kind == ATTRIBUTE_FLOATS)
        return (Tensor){DTYPE_F32, shape, (void *)attribute->floats};
    if (kind != ATTRIBUTE_TENSOR)
        return (Tensor){DTYPE_STRING, shape, (void *)attribute_ids(l, attribute)};
    Tensor tensor = attribute->tensor->tensor;
    tensor.shape = SHAPE(shape_elements(&tensor.shape));
    return tensor.data ? tensor : (Tensor){0};
}

static Value *b_listed(Builder *b, Tensor tensor) {
    return b_constant(b, tensor.dtype, tensor.shape, tensor.data);
}

/* ---- TfIdfVectorizer ---- */

typedef struct {
    Table grams;
    const int64_t *columns;
    const float *weights; /* may be null */
    bool counts_once;
    int64_t shortest, longest, most_skips;
} Vocabulary;

static void count_gram(const Vocabulary *vocabulary, int64_t position, float *counts) {
    float *count = &counts[vocabulary->columns[position]];
    *count = (vocabulary->counts_once ? 0 : *count) +
             (vocabulary->weights ? vocabulary->weights[position] : 1);
}

static void count_in_row(const Vocabulary *vocabulary, const int64_t *words, int64_t count,
                         int64_t *gram, float *counts) {
    for (int64_t length = vocabulary->shortest; length <= vocabulary->longest; length++) {
        int64_t longest_step = length > 1 ? vocabulary->most_skips + 1 : 1;
        for (int64_t step = 1; step <= longest_step && step * (length - 1) < count; step++) {
            for (int64_t first = 0; first + step * (length - 1) < count; first++) {
                for (int64_t i = 0; i < length; i++)
                    gram[i] = words[first + i * step];
                const Row *row = find_row(&vocabulary->grams, gram, length);
                if (row)
                    count_gram(vocabulary, row->value, counts);
            }
        }
    }
}

static bool count_grams(const void *context, HostFrame *frame) {
    const Vocabulary *vocabulary = context;
    const Tensor *x = frame->inputs, *y = frame->outputs;
    int64_t *gram = host_allocate(frame, (size_t)vocabulary->longest, sizeof *gram);
    int64_t words = x->shape.dim[1], columns = y->shape.dim[1];
    for (int64_t row = 0; gram && row < x->shape.dim[0]; row++)
        count_in_row(vocabulary, (const int64_t *)x->data + row * words, words, gram,
                     (float *)y->data + row * columns);
    return gram != NULL;
}

/* Gives the number of columns. */
static int64_t read_grams(Lowering *l, const Tensor *pool, bool is_weighted,
                          Vocabulary *vocabulary) {
    const Attribute *starts = required_attribute(l, "ngram_counts", ATTRIBUTE_INTS);
    const Attribute *columns = required_attribute(l, "ngram_indexes", ATTRIBUTE_INTS);
    const int64_t *keys = l->b->failed ? NULL : keys_of(l, pool);
    Table *table = &vocabulary->grams;
    table->rows = keys ? b_allocate(l->b, (size_t)pool->shape.dim[0], sizeof(Row)) : NULL;
    if (!table->rows || !starts || !columns)
        return 0;
    int64_t size = pool->shape.dim[0], longest = 0, width = 0;
    for (int length = 1; length <= starts->count; length++) {
        int64_t at = starts->ints[length - 1];
        int64_t end = length < starts->count ? starts->ints[length] : size;
        if (!REQUIRE(l, 0 <= at && at <= end && end <= size && (end - at) % length == 0,
                     "ngram_counts does not divide the pool of %" PRId64 " into whole %d-grams",
                     size, length))
            return 0;
        for (; at < end; at += length) {
            size_t position = table->count++;
            if (!REQUIRE(l, position < (size_t)columns->count && columns->ints[position] >= 0,
                         "ngram_indexes has no column for n-gram %zu", position))
                return 0;
            table->rows[position] = (Row){keys + at, length, (int64_t)position};
            longest = length;
        }
    }
    const Attribute *weights = find_attribute(l, "weights", ATTRIBUTE_FLOATS);
    if (is_weighted && weights && weights->count > 0 &&
        REQUIRE(l, (size_t)weights->count >= table->count, "expected %zu weights, found %d",
                table->count, weights->count))
        vocabulary->weights = weights->floats;
    sort_table(table);
    vocabulary->columns = columns->ints;
    vocabulary->longest = min_int(vocabulary->longest, longest);
    for (int i = 0; i < columns->count; i++)
        width = max_int(width, dim_clamp(columns->ints[i]));
    return dim_clamp(width + 1);
}

static Value *lower_tf_idf_vectorizer(Lowering *l) {
    enum { COUNTS, PRESENCE, WEIGHTED_COUNTS };
    static const Choice modes[] = {
        {"TF", COUNTS}, {"IDF", PRESENCE}, {"TFIDF", WEIGHTED_COUNTS}, {0}};
    Builder *b = l->b;
    Value *x = input(l, 0);
    bool has_words = dtype_of(x) == DTYPE_STRING;
    const char *pool_name = has_words ? "pool_strings" : "pool_int64s";
    Tensor pool = listed(l, pool_name, has_words ? ATTRIBUTE_STRINGS : ATTRIBUTE_INTS);
    Vocabulary *vocabulary = b_allocate(b, 1, sizeof *vocabulary);
    if (!vocabulary || !require_rank(l, x, 0, 2, "an input") ||
        !REQUIRE(l, has_words || dtype_is(dtype_of(x), FAMILY_INTEGER),
                 "expected strings or integers, found %s", dtype_name(dtype_of(x))) ||
        !REQUIRE(l, pool.dtype, "an input of %s needs the attribute \"%s\"",
                 dtype_name(dtype_of(x)), pool_name))
        return NULL;
    vocabulary->shortest = required_int(l, "min_gram_length");
    vocabulary->longest = required_int(l, "max_gram_length");
    vocabulary->most_skips = required_int(l, "max_skip_count");
    REQUIRE(l,
            0 < vocabulary->shortest && vocabulary->shortest <= vocabulary->longest &&
                vocabulary->most_skips >= 0,
            "expected 0 < min_gram_length <= max_gram_length and 0 <= max_skip_count");
    int mode = choice_attribute(l, "mode", modes);
    vocabulary->counts_once = mode == PRESENCE;
    int64_t columns = read_grams(l, &pool, mode != COUNTS, vocabulary);
    Shape shape = SHAPE(rank_of(x) == 2 ? dim_of(x, 0) : 1, columns);
    Value *words = b_cast(b, b_comparable(b, b_raise_rank(b, x, 2)), DTYPE_I64);
    Value *y = b_host_op(b, (HostFunction){"count_grams", count_grams, vocabulary}, DTYPE_F32,
                         shape, VALUES(words));
    return rank_of(x) == 2 ? y : b_remove_axes(b, y, 1);
}

/* ---- LabelEncoder and CategoryMapper ---- */

/* Gives -1 for what is not there. */
static bool look_up(const void *context, HostFrame *frame) {
    int64_t *positions = frame->outputs->data;
    for (int64_t i = 0, count = shape_elements(&frame->inputs->shape); i < count; i++) {
        int64_t key = key_at(frame->inputs, i);
        const Row *row = find_row(context, &key, 1);
        positions[i] = row ? row->value : -1;
    }
    return true;
}

static Value *default_label(Lowering *l, DType dtype) {
    Builder *b = l->b;
    bool is_real = dtype_is(dtype, FAMILY_FLOAT);
    Tensor given = listed(l, "default_tensor", ATTRIBUTE_TENSOR);
    if (!given.dtype)
        given = dtype == DTYPE_STRING ? listed(l, "default_string", ATTRIBUTE_STRING)
                : is_real             ? listed(l, "default_float", ATTRIBUTE_FLOAT)
                                      : listed(l, "default_int64", ATTRIBUTE_INT);
    if (given.dtype && REQUIRE(l, given.shape.dim[0] == 1, "expected one default, found %" PRId64,
                               given.shape.dim[0]))
        return b_cast(b, b_listed(b, given), dtype);
    if (dtype != DTYPE_STRING)
        return b_filled(b, dtype, SHAPE(1), is_real ? -0.0 : -1);
    StringId unused = string_id(UNUSED_LABEL);
    return b_constant(b, dtype, SHAPE(1), &unused);
}

static Value *map_labels(Lowering *l, Value *x, Tensor keys, Tensor values) {
    Builder *b = l->b;
    if (!REQUIRE(l, keys.dtype && values.dtype, "the keys or the values are missing") ||
        !REQUIRE(l, keys.dtype == dtype_of(x), "the keys are %s, but the input is %s",
                 dtype_name(keys.dtype), dtype_name(dtype_of(x))) ||
        !REQUIRE(l, keys.shape.dim[0] == values.shape.dim[0],
                 "there are %" PRId64 " keys, but %" PRId64 " values", keys.shape.dim[0],
                 values.shape.dim[0]))
        return NULL;
    const int64_t *numbers = keys_of(l, &keys);
    Table *table = b_allocate(b, 1, sizeof *table);
    Row *rows = b_allocate(b, (size_t)keys.shape.dim[0], sizeof *rows);
    if (!numbers || !table || !rows)
        return NULL;
    *table = (Table){rows, (size_t)keys.shape.dim[0]};
    for (size_t i = 0; i < table->count; i++)
        rows[i] = (Row){&numbers[i], 1, (int64_t)i};
    sort_table(table);
    Value *positions =
        b_host_op(b, (HostFunction){"look_up", look_up, table}, DTYPE_I64, shape_of(x), VALUES(x));
    Value *labels = b_concat(b, VALUES(b_listed(b, values), default_label(l, values.dtype)), 0);
    return b_take(b, labels, positions, 0);
}

static Value *map_either_way(Lowering *l, Tensor words, Tensor numbers) {
    Value *x = input(l, 0);
    return dtype_of(x) == DTYPE_STRING ? map_labels(l, x, words, numbers)
                                       : map_labels(l, x, numbers, words);
}

static Value *lower_category_mapper(Lowering *l) {
    return map_either_way(l, listed(l, "cats_strings", ATTRIBUTE_STRINGS),
                          listed(l, "cats_int64s", ATTRIBUTE_INTS));
}

/* The one of four attributes that the node has. */
static Tensor listed_somehow(Lowering *l, const char *const names[4]) {
    static const AttributeKind kinds[] = {ATTRIBUTE_TENSOR, ATTRIBUTE_STRINGS, ATTRIBUTE_INTS,
                                          ATTRIBUTE_FLOATS};
    Tensor found = {0};
    for (int i = 0; i < COUNT_OF(kinds) && !found.dtype; i++)
        found = listed(l, names[i], kinds[i]);
    return found;
}

static Value *lower_label_encoder(Lowering *l) {
    static const char *const keys[] = {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"};
    static const char *const values[] = {"values_tensor", "values_strings", "values_int64s",
                                         "values_floats"};
    if (l->opset > 1)
        return map_labels(l, input(l, 0), listed_somehow(l, keys), listed_somehow(l, values));
    Tensor classes = listed(l, "classes_strings", ATTRIBUTE_STRINGS);
    int64_t *numbers = b_allocate(l->b, (size_t)classes.shape.dim[0], sizeof *numbers);
    for (int64_t i = 0; numbers && i < classes.shape.dim[0]; i++)
        numbers[i] = i;
    return map_either_way(l, classes, (Tensor){DTYPE_I64, classes.shape, numbers});
}

/* ---- Without a table ---- */

static Value *lower_array_feature_extractor(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0), *indices = input(l, 1);
    require_rank(l, x, 1, MAX_RANK, "an input");
    indices =
        b_reshape(b, indices, SHAPE(dim_span(l->sizes, &indices->type.shape, 0, rank_of(indices))));
    return b_take(b, b_raise_rank(b, x, (int)max_int(rank_of(x), 2)), indices, -1);
}

static Value *lower_binarizer(Lowering *l) {
    Builder *b = l->b;
    Value *x = input(l, 0);
    Value *real = dtype_is(dtype_of(x), FAMILY_FLOAT) ? x : b_cast(b, x, DTYPE_F64);
    Value *threshold = b_like(b, real, float_attribute(l, "threshold", 0));
    return b_cast(b, b_binary(b, FN_LESS, threshold, real), dtype_of(x));
}

const Operator features_operators[] = {
    {"TfIdfVectorizer", 9, 1, lower_tf_idf_vectorizer},
    {"ai.onnx.ml.ArrayFeatureExtractor", 1, 2, lower_array_feature_extractor},
    {"ai.onnx.ml.Binarizer", 1, 1, lower_binarizer},
    {"ai.onnx.ml.CategoryMapper", 1, 1, lower_category_mapper},
    {"ai.onnx.ml.LabelEncoder", 1, 1, lower_label_encoder},
    {0},
};
