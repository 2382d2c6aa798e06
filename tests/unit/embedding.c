#include "tests/unit/embedding.h"

#include <stdlib.h>
#include <string.h>

void check_status(weft_status found, weft_status wanted, const char *words, const char *file,
                  int line) {
    if (found == wanted && (found == WEFT_OK || strstr(weft_last_error(), words)))
        return;
    print_error("expected status %d with \"%s\", found %d with \"%s\"\n", wanted, words, found,
                weft_last_error());
    _fail(file, line);
}

/* ---- Protobuf, with the field numbers of onnx.proto ---- */

typedef struct {
    size_t size;
    uint8_t bytes[WIDTH * sizeof(float) + 1024];
} Message;

static void put_varint(Message *message, size_t number) {
    for (; number >= 0x80; number >>= 7)
        message->bytes[message->size++] = (uint8_t)(number | 0x80);
    message->bytes[message->size++] = (uint8_t)number;
}

static void put_number(Message *message, size_t field, size_t number) {
    put_varint(message, field << 3);
    put_varint(message, number);
}

static void put_bytes(Message *message, size_t field, const void *data, size_t size) {
    put_varint(message, field << 3 | 2);
    put_varint(message, size);
    memcpy(message->bytes + message->size, data, size);
    message->size += size;
}

static void put_text(Message *message, size_t field, const char *text) {
    put_bytes(message, field, text, strlen(text));
}

/* It empties the inner message for its next use. */
static void put_message(Message *message, size_t field, Message *inner) {
    put_bytes(message, field, inner->bytes, inner->size);
    inner->size = 0;
}

static void put_port(Message *graph, size_t field, const char *name) {
    Message dim = {0}, shape = {0}, tensor = {0}, type = {0}, port = {0};
    put_text(&dim, 2, "batch");
    put_message(&shape, 1, &dim);
    put_number(&dim, 1, WIDTH);
    put_message(&shape, 1, &dim);
    put_number(&tensor, 1, WEFT_FLOAT32);
    put_message(&tensor, 2, &shape);
    put_message(&type, 1, &tensor);
    put_text(&port, 1, name);
    put_message(&port, 2, &type);
    put_message(graph, field, &port);
}

static void put_weights(Message *graph, const char *location) {
    Message tensor = {0}, entry = {0};
    put_number(&tensor, 1, WIDTH);
    put_number(&tensor, 2, WEFT_FLOAT32);
    put_text(&tensor, 8, "w");
    if (location) {
        put_text(&entry, 1, "location");
        put_text(&entry, 2, location);
        put_message(&tensor, 13, &entry);
        put_number(&tensor, 14, 1);
    } else {
        put_bytes(&tensor, 9, adder_weights(), WIDTH * sizeof(float));
    }
    put_message(graph, 5, &tensor);
}

/* ---- The adder ---- */

const float *adder_weights(void) {
    static float weights[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        weights[i] = (float)i;
    return weights;
}

weft_file adder_file(const char *location) {
    Message node = {0}, graph = {0}, opset = {0}, model = {0};
    put_text(&node, 1, "x");
    put_text(&node, 1, "w");
    put_text(&node, 2, "y");
    put_text(&node, 4, "Add");
    put_message(&graph, 1, &node);
    put_weights(&graph, location);
    put_port(&graph, 11, "x");
    put_port(&graph, 12, "y");
    put_number(&opset, 2, 17);
    put_number(&model, 1, 8);
    put_message(&model, 7, &graph);
    put_message(&model, 8, &opset);
    void *data = malloc(model.size);
    assert_non_null(data);
    return (weft_file){"adder", memcpy(data, model.bytes, model.size), model.size};
}

weft_session *open_adder(weft_options *options) {
    weft_file file = adder_file(NULL);
    weft_model *model = NULL;
    weft_session *session = NULL;
    expect_ok(weft_model_load_memory(&file, 1, NULL, &model));
    free((void *)file.data);
    expect_ok(weft_session_create(model, options, &session));
    weft_model_free(model);
    weft_options_free(options);
    return session;
}

weft_options *options_of(const char *const *pairs) {
    weft_options *options = NULL;
    expect_ok(weft_options_create(&options));
    for (; *pairs; pairs += 2)
        expect_ok(weft_options_set(options, pairs[0], pairs[1]));
    return options;
}

weft_tensor *filled_rows(int64_t rows, float value) {
    weft_tensor *tensor = NULL;
    weft_tensor_create(WEFT_FLOAT32, 2, (int64_t[]){rows, WIDTH}, &tensor);
    float *elements = weft_tensor_data(tensor);
    for (int64_t i = 0; elements && i < rows * WIDTH; i++)
        elements[i] = value;
    return tensor;
}

bool is_sum(const weft_tensor *tensor, int64_t rows, float value, int times) {
    const float *elements = weft_tensor_data(tensor);
    const int64_t *dims = weft_tensor_dims(tensor);
    bool is_right = weft_tensor_rank(tensor) == 2 && dims[0] == rows && dims[1] == WIDTH;
    for (int64_t i = 0; is_right && i < rows * WIDTH; i++)
        is_right = elements[i] == value + (float)(i % WIDTH * times);
    return is_right;
}

void expect_adds(weft_session *session) {
    weft_binding x = {"x", filled_rows(2, 7)}, y = {"y"};
    expect_ok(weft_session_run(session, &x, 1, &y, 1, NULL));
    assert_true(is_sum(y.tensor, 2, 7, 1));
    weft_tensor_free(x.tensor);
    weft_tensor_free(y.tensor);
}
