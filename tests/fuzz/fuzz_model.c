/* Loads the bytes as a model, describes it, and runs it on made-up inputs. Besides what the
 * sanitizers see, an internal error is a finding, and so is a model that two devices refuse when
 * one runs it. A hash of the bytes chooses the options and the inputs. */
#include "graph/descriptor.h"
#include "tests/fuzz/fuzzer.h"

#include <math.h>
#include <string.h>
#include <weft.h>

enum { MOST_PORTS = 32, MOST_AXES = 16, MOST_ITEMS = 3, LARGEST_INPUT = 1 << 16 };

typedef struct {
    const weft_model *model;
    uint64_t state;
    weft_binding inputs[MOST_PORTS];
    size_t input_count;
} Trial;

static int choose(Trial *trial, int count) {
    trial->state = trial->state * 6364136223846793005U + 1442695040888963407U;
    return (int)((trial->state >> 33) % (uint64_t)count);
}

static weft_status checked(weft_status status) {
    if (status == WEFT_INTERNAL_ERROR)
        found("internal error", weft_last_error());
    return status;
}

/* ---- Inputs ---- */

static void fill_with_words(Trial *trial, weft_tensor *tensor) {
    static const weft_string words[] = {
        {NULL, 0},    {"a", 1},    {"1", 1},      {"-2.5e300", 8},         {" a  b c ", 8},
        {"a,,b.", 5}, {"a\0b", 3}, {"monday", 6}, {"\xC8\xBA\xC3\x9F", 4}, {"\xFF\xC3", 2},
    };
    weft_string *strings = weft_tensor_data(tensor);
    for (size_t i = 0; i < weft_tensor_bytes(tensor) / sizeof *strings; i++)
        strings[i] = words[choose(trial, COUNT_OF(words))];
}

/* Small numbers pass for indices and sizes. Wild ones are any bits at all. */
static void fill_with_numbers(Trial *trial, weft_tensor *tensor) {
    DType dtype = (DType)weft_tensor_type(tensor);
    uint8_t *data = weft_tensor_data(tensor);
    size_t bytes = weft_tensor_bytes(tensor), size = weft_type_size(weft_tensor_type(tensor));
    bool is_wild = dtype != DTYPE_BOOL && choose(trial, 8) == 0;
    int lowest = choose(trial, 4) ? 0 : -2, span = 1 + choose(trial, 4);
    for (size_t i = 0; is_wild && i < bytes; i++)
        data[i] = (uint8_t)(choose(trial, 2) ? choose(trial, 256) : 0x7F + 0x80 * choose(trial, 2));
    for (size_t i = 0; !is_wild && i < bytes / size; i++) {
        int number = dtype == DTYPE_BOOL ? choose(trial, 2) : lowest + choose(trial, span);
        element_set_real(dtype, data, (int64_t)i, number + (dtype == DTYPE_BOOL ? 0 : 0.25));
    }
}

static void free_inputs(Trial *trial) {
    while (trial->input_count > 0)
        weft_tensor_free(trial->inputs[--trial->input_count].tensor);
}

/* Every open axis gets the same length. Null if it would be large. */
static weft_tensor *make_tensor(Trial *trial, const weft_port *port, int64_t open_length) {
    int64_t rank = weft_port_rank(port) < 0 ? choose(trial, 4) : weft_port_rank(port);
    int64_t dims[MOST_AXES];
    double elements = 1;
    for (int axis = 0; axis < rank && axis < MOST_AXES; axis++) {
        int64_t declared = weft_port_dim(port, (size_t)axis);
        dims[axis] = declared < 0 ? open_length : declared;
        elements *= (double)dims[axis];
    }
    weft_tensor *tensor = NULL;
    if (rank > MOST_AXES || elements > LARGEST_INPUT ||
        checked(weft_tensor_create(weft_port_type(port), (size_t)rank, dims, &tensor)))
        return NULL;
    (weft_port_type(port) == WEFT_STRING ? fill_with_words : fill_with_numbers)(trial, tensor);
    return tensor;
}

/* Only the longest has items of unlike shapes. */
static weft_tensor *make_sequence(Trial *trial, const weft_port *port, int64_t open_length) {
    weft_tensor *items[MOST_ITEMS] = {0}, *sequence = NULL;
    size_t wanted = (size_t)choose(trial, MOST_ITEMS + 1), count = 0;
    for (; count < wanted; count++) {
        items[count] = make_tensor(trial, port, open_length + (count == MOST_ITEMS - 1));
        if (!items[count])
            break;
    }
    checked(weft_sequence_create(items, count, &sequence));
    while (count > 0)
        weft_tensor_free(items[--count]);
    return sequence;
}

static bool make_input(Trial *trial, const weft_port *port, int64_t open_length) {
    if (weft_port_is_optional(port) && choose(trial, 3) == 0)
        return true;
    weft_tensor *tensor =
        (weft_port_is_sequence(port) ? make_sequence : make_tensor)(trial, port, open_length);
    if (tensor)
        trial->inputs[trial->input_count++] = (weft_binding){weft_port_name(port), tensor};
    return tensor != NULL;
}

static bool make_inputs(Trial *trial, int64_t open_length) {
    free_inputs(trial);
    size_t count = weft_model_input_count(trial->model);
    for (size_t i = 0; i < count; i++)
        if (count > MOST_PORTS ||
            !make_input(trial, weft_model_input(trial->model, i), open_length))
            return false;
    return true;
}

static bool has_open_axis(const weft_model *model) {
    for (size_t i = 0; i < weft_model_input_count(model); i++)
        for (int64_t axis = 0; axis < weft_port_rank(weft_model_input(model, i)); axis++)
            if (weft_port_dim(weft_model_input(model, i), (size_t)axis) < 0)
                return true;
    return false;
}

/* ---- An operator of the program's own, in the place of Celu ---- */

/* It copies its input. With an attribute, the first length is left open. */
static weft_status infer_copy(void *context, weft_call *call) {
    (void)context;
    const weft_tensor *x = weft_call_input(call, 0);
    if (!x)
        return weft_fail(WEFT_BAD_MODEL, "expected an input");
    int64_t dims[MOST_AXES] = {0};
    for (size_t axis = 0; axis < weft_tensor_rank(x); axis++)
        dims[axis] = weft_tensor_dims(x)[axis];
    const char *name = weft_call_attribute_name(call, 0);
    if (name && weft_call_attribute(call, name))
        dims[0] = -1;
    return weft_call_declare_output(call, 0, weft_tensor_type(x), weft_tensor_rank(x), dims);
}

static weft_status compute_copy(void *context, weft_call *call) {
    (void)context;
    const weft_tensor *x = weft_call_input(call, 0);
    weft_tensor *y = NULL;
    weft_status status = weft_call_output(call, 0, weft_tensor_dims(x), &y);
    if (status == WEFT_OK && weft_tensor_bytes(x) > 0)
        memcpy(weft_tensor_data(y), weft_tensor_data(x), weft_tensor_bytes(x));
    return status;
}

/* Null if the bytes are no model. */
static weft_model *load(const uint8_t *data, size_t size) {
    static const weft_operator copy = {sizeof copy, "", "Celu", NULL, infer_copy, compute_copy};
    weft_model *loaded = NULL, *extended = NULL;
    if (checked(weft_model_load_memory(&(weft_file){"fuzzed", data, size}, 1, NULL, &loaded)) ||
        size % 2 == 0)
        return loaded;
    checked(weft_model_with_operator(loaded, &copy, &extended));
    weft_model_free(loaded);
    return extended;
}

/* ---- Runs ---- */

/* Reads where the result ends, so that ASan sees one that is shorter than it claims. */
static void read_and_free(weft_tensor *result) {
    for (int64_t i = 0; i < weft_sequence_length(result); i++) {
        weft_tensor *item = NULL;
        checked(weft_sequence_item(result, (size_t)i, &item));
        read_and_free(item);
    }
    const volatile char *data = weft_tensor_data(result);
    if (weft_tensor_bytes(result) > 0)
        (void)data[weft_tensor_bytes(result) - 1];
    weft_tensor_free(result);
}

static weft_status run(const Trial *trial, weft_session *session) {
    weft_binding outputs[MOST_PORTS];
    size_t count = (size_t)min_int((int64_t)weft_model_output_count(trial->model), MOST_PORTS);
    for (size_t i = 0; i < count; i++)
        outputs[i] = (weft_binding){weft_port_name(weft_model_output(trial->model, i))};
    weft_status status =
        checked(weft_session_run(session, trial->inputs, trial->input_count, outputs, count, NULL));
    for (size_t i = 0; i < count; i++)
        read_and_free(outputs[i].tensor);
    return status;
}

static weft_session *open_session(Trial *trial, int devices) {
    static const char *const strategies[] = {"auto", "auto", "auto", "auto", "pieces", "pipeline"};
    const char *settings[][2] = {
        {"devices", devices == 1 ? "cpu" : "cpu:0,cpu:1"},
        {"threads", "1"},
        {"streams", choose(trial, 4) ? "1" : "2"},
        {"memory-limit", "4M"},
        {"timeout", "1"},
        {"verify", choose(trial, 4) ? "1" : "0"},
        {"strategy", devices == 1 ? "auto" : strategies[choose(trial, COUNT_OF(strategies))]},
        {"isa", choose(trial, 2) ? "generic" : NULL},
    };
    weft_options *options = NULL;
    weft_session *session = NULL;
    weft_options_create(&options);
    for (int i = 0; i < COUNT_OF(settings); i++)
        if (settings[i][1])
            weft_options_set(options, settings[i][0], settings[i][1]);
    checked(weft_session_create(trial->model, options, &session));
    weft_options_free(options);
    return session;
}

static void describe(Trial *trial, weft_session *session) {
    char *text = NULL;
    int way = choose(trial, 16);
    if (way == 0)
        checked(weft_model_inspect(trial->model, &text));
    else if (way == 1)
        checked(weft_model_describe(trial->model, trial->inputs, trial->input_count, NULL, &text));
    else if (way == 2 && session)
        checked(weft_session_inspect(session, trial->inputs, trial->input_count, NULL, &text));
    else if (way == 3 && session)
        checked(weft_session_describe(session, trial->inputs, trial->input_count, NULL, &text));
    weft_text_free(text);
}

static void run_on_two_devices(Trial *trial) {
    weft_session *session = open_session(trial, 2);
    weft_status status = session ? run(trial, session) : WEFT_OK;
    if (status != WEFT_OK && status != WEFT_OUT_OF_MEMORY && status != WEFT_TIMED_OUT)
        found("two devices refuse what one runs", weft_last_error());
    describe(trial, session);
    /* Lengths that keep changing become run-time sizes. */
    bool varies = session && has_open_axis(trial->model) && choose(trial, 4) == 0;
    for (int64_t length = 5; varies && length >= 0; length -= 1 + choose(trial, 2))
        varies = make_inputs(trial, length) && run(trial, session) != WEFT_TIMED_OUT;
    weft_session_free(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    weft_model *model = load(data, size);
    if (!model)
        return 0;
    Hash hash = {0};
    hash_bytes(&hash, data, size);
    Trial trial = {model, hash.low};
    weft_session *session =
        make_inputs(&trial, 1 + choose(&trial, 4)) ? open_session(&trial, 1) : NULL;
    bool ran = session && run(&trial, session) == WEFT_OK;
    describe(&trial, session);
    weft_session_free(session);
    if (ran && choose(&trial, 2))
        run_on_two_devices(&trial);
    free_inputs(&trial);
    weft_model_free(model);
    return 0;
}
