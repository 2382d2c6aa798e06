/* Inputs that no file supplies, for timing and inspecting a model. */
#include "tools/weft/elements.h"
#include "tools/weft/inputs.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 1, COLOURS = 3, VOLUME_SIDE = 32, TOKENS = 128, PICTURE_SIDE = 224 };

/* An open size whose name contains one of these words. */
static const struct {
    const char *word;
    int64_t size;
} SIZES_BY_NAME[] = {
    {"batch", SAMPLES},      {"channel", COLOURS}, {"height", PICTURE_SIDE},
    {"width", PICTURE_SIDE}, {"seq", TOKENS},      {"token", TOKENS},
};

typedef struct {
    const weft_model *model;
    Generation generation;
    Bindings *inputs;
    FILE *assumed;
} Generator;

/* ---- Values ---- */

/* From 0 to just under 1, by a linear congruential generator with Knuth's constants. */
static double next_fraction(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 40) / (1 << 24);
}

/* A mask lets everything through, and other integers stay 0: the one index that is always valid. */
static void fill(weft_tensor *tensor, const char *name) {
    Elements elements = elements_of(tensor);
    bool is_mask = elements.type == WEFT_BOOL || strcasestr(name, "mask");
    bool is_pixels = elements.type == WEFT_UINT8 && weft_tensor_rank(tensor) >= 3;
    double range = is_floating(elements.type) ? 1 : is_pixels ? 255 : 0;
    uint64_t state = 0;
    for (size_t i = 0; i < elements.count; i++)
        element_write(elements, i, is_mask ? 1 : range * next_fraction(&state));
}

static bool add_input(const Generator *generator, const weft_port *port, const Shape *shape) {
    const char *name = weft_port_name(port);
    weft_type type = weft_port_type(port);
    bool with_values = generator->generation == WITH_VALUES;
    weft_tensor *tensor;
    if ((with_values ? weft_tensor_create(type, shape->rank, shape->dims, &tensor)
                     : weft_tensor_wrap(type, shape->rank, shape->dims, NULL, &tensor)) != WEFT_OK)
        return fail("input '%s': %s", name, weft_last_error());
    if (with_values)
        fill(tensor, name);
    if (!weft_port_is_sequence(port))
        return bindings_add(generator->inputs, name, tensor);
    weft_tensor *sequence;
    bool made = succeeded(weft_sequence_create(&tensor, 1, &sequence));
    weft_tensor_free(tensor);
    return made && bindings_add(generator->inputs, name, sequence);
}

/* ---- Shapes ---- */

static bool add_given_shape(const Generator *generator, const char *text) {
    const weft_model *model = generator->model;
    const char *equals = strrchr(text, '=');
    if (!equals && weft_model_input_count(model) != 1)
        return fail_with_inputs(model, text, "say which input this is, with --shape NAME=SHAPE");
    char *name = equals ? format_text("%.*s", (int)(equals - text), text) : NULL;
    const weft_port *port = name ? find_input(model, name) : weft_model_input(model, 0);
    Shape shape;
    parse_shape(equals ? equals + 1 : text, &shape);
    bool ok =
        port ? add_input(generator, port, &shape) : fail_with_inputs(model, name, "no such input");
    free(name);
    return ok;
}

/* The size that an axis of this name has in an input that is already there, or -1. */
static int64_t size_in_other_inputs(const Generator *generator, const char *dim_name) {
    for (size_t i = 0; i < generator->inputs->count; i++) {
        const weft_binding *input = &generator->inputs->items[i];
        const weft_port *port = find_input(generator->model, input->name);
        size_t rank = weft_tensor_rank(input->tensor);
        for (size_t axis = 0; port && weft_port_rank(port) == (int64_t)rank && axis < rank; axis++)
            if (!strcmp(weft_port_dim_name(port, axis), dim_name))
                return weft_tensor_dims(input->tensor)[axis];
    }
    return -1;
}

static int64_t usual_size(const weft_port *port, size_t axis) {
    for (size_t i = 0; i < COUNT_OF(SIZES_BY_NAME); i++)
        if (strcasestr(weft_port_dim_name(port, axis), SIZES_BY_NAME[i].word))
            return SIZES_BY_NAME[i].size;
    int64_t rank = weft_port_rank(port);
    if (axis == 0)
        return SAMPLES;
    if (rank < 4)
        return TOKENS;
    int64_t last = weft_port_dim(port, rank - 1);
    bool channels_last = last >= 1 && last <= MOST_CHANNELS;
    return axis == 1 && !channels_last ? COLOURS : rank == 4 ? PICTURE_SIDE : VOLUME_SIDE;
}

/* `shape` holds the sizes of the earlier axes. */
static int64_t choose_size(const Generator *generator, const weft_port *port, const Shape *shape,
                           size_t axis) {
    const char *dim_name = weft_port_dim_name(port, axis);
    int64_t size = weft_port_dim(port, axis);
    if (size < 0 && *dim_name)
        size = size_in_other_inputs(generator, dim_name);
    for (size_t earlier = 0; size < 0 && *dim_name && earlier < axis; earlier++)
        if (!strcmp(weft_port_dim_name(port, earlier), dim_name))
            size = shape->dims[earlier];
    if (size >= 0)
        return size;

    size = usual_size(port, axis);
    FILE *list = generator->assumed;
    fputs(ftell(list) > 0 ? ", " : "", list);
    write_escaped(list, *dim_name ? dim_name : weft_port_name(port));
    if (!*dim_name)
        fprintf(list, "[%zu]", axis);
    fprintf(list, "=%" PRId64, size);
    return size;
}

static bool add_declared_shape(const Generator *generator, const weft_port *port) {
    const char *name = weft_port_name(port);
    int64_t rank = weft_port_rank(port);
    if (rank < 0 || rank > MOST_AXES)
        return fail("the model gives input '%s' no usable shape; state one with --shape %s=SHAPE",
                    name, name);
    Shape shape = {.rank = rank};
    for (size_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = choose_size(generator, port, &shape, axis);
    return add_input(generator, port, &shape);
}

bool generate_inputs(const Arguments *arguments, const weft_model *model, Generation generation,
                     Bindings *inputs, char **assumed) {
    TextBuilder builder;
    Generator generator = {model, generation, inputs, builder_start(&builder)};
    const Words *shapes = &arguments->values[OPTION_SHAPE];
    bool ok = true;
    for (size_t i = 0; ok && i < shapes->count; i++)
        ok = add_given_shape(&generator, shapes->items[i]);
    for (size_t i = 0; ok && i < weft_model_input_count(model); i++) {
        const weft_port *port = weft_model_input(model, i);
        bool is_known = weft_port_type(port) != WEFT_UNDEFINED && weft_port_rank(port) >= 0;
        if (!bindings_find(inputs, weft_port_name(port)) &&
            (is_known || generation != KNOWN_SHAPES))
            ok = add_declared_shape(&generator, port);
    }
    *assumed = builder_finish(&builder);
    return ok;
}
