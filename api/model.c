#include "api/handles.h"
#include "graph/descriptor.h"
#include "onnx/files.h"
#include "passes/differentiate.h"
#include "passes/source_editor.h"

#include <stdlib.h>

/* It takes the model, which may be null after a failure. */
static weft_model *model_handle(Model *model, const weft_model *base, Error *error) {
    weft_model *handle = model ? malloc(sizeof *handle) : NULL;
    if (model && !handle) {
        model_free(model);
        (void)FAIL_MEMORY(error);
    }
    if (!handle)
        return NULL;
    model->differentiator = differentiate_value;
    *handle = (weft_model){model, .base = base ? model_retain(base) : NULL};
    atomic_init(&handle->references, 1);
    return handle;
}

weft_status weft_model_load(const char *path, weft_model **model) {
    if (!GIVEN(model))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    *model = GIVEN(path) ? model_handle(model_load(path, error), NULL, error) : NULL;
    return status_of(*model != NULL);
}

static bool list_files(const weft_file *files, size_t count, MemoryFiles *memory, Error *error) {
    Bytes *all = ARENA_NEW(memory->external.arena, Bytes, count);
    if (!all)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        const char *name = files[i].name;
        all[i] = (Bytes){files[i].data, files[i].size};
        if (!files[i].data && files[i].size > 0)
            return FAIL(error, STATUS_BAD_ARGUMENT, "file %zu has %zu bytes, but its data is null",
                        i, files[i].size);
        if (i == 0)
            continue;
        if (!name)
            return FAIL(error, STATUS_BAD_ARGUMENT, "file %zu is external data, but has no name",
                        i);
        if (name_find(&memory->external, name))
            return FAIL(error, STATUS_BAD_ARGUMENT, "file \"%s\" is given twice", name);
        if (!name_set(&memory->external, name, &all[i]))
            return FAIL_MEMORY(error);
    }
    memory->name = files[0].name ? files[0].name : "the model in memory";
    memory->main = all[0];
    return true;
}

weft_status weft_model_load_memory(const weft_file *files, size_t file_count,
                                   const weft_options *options, weft_model **model) {
    if (!GIVEN(model))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    Arena scratch = {0};
    MemoryFiles memory = {.external.arena = &scratch, .folder = option_text(options, "folder")};
    bool listed =
        GIVEN(files) &&
        (file_count > 0 || FAIL(error, STATUS_BAD_ARGUMENT,
                                "expected the model as the first file, found no files")) &&
        options_check(options, (const char *const[]){"borrow", "folder", NULL}, error) &&
        option_flag(options, "borrow", &memory.borrows, error) &&
        list_files(files, file_count, &memory, error);
    *model = listed ? model_handle(model_load_memory(&memory, error), NULL, error) : NULL;
    arena_release(&scratch);
    return status_of(*model != NULL);
}

weft_model *model_with_graph(const weft_model *base, Unit *unit, const Graph *graph,
                             bool keeps_outputs, Error *error) {
    if (graph)
        return model_handle(model_derive(base->model, unit, graph, keeps_outputs, error), base,
                            error);
    unit_free(unit);
    return NULL;
}

weft_status weft_model_save(const weft_model *model, const char *path,
                            const weft_options *options) {
    Error *error = thread_error();
    bool external = false;
    return status_of(GIVEN(model) && GIVEN(path) &&
                     options_check(options, (const char *const[]){"external-data", NULL}, error) &&
                     option_flag(options, "external-data", &external, error) &&
                     model_save(model->model, path, external, error));
}

/* The count is the one part of a model that changes. */
weft_model *model_retain(const weft_model *model) {
    weft_model *shared = (weft_model *)model;
    atomic_fetch_add(&shared->references, 1);
    return shared;
}

void weft_model_free(weft_model *model) {
    if (model && atomic_fetch_sub(&model->references, 1) == 1) {
        model_free(model->model);
        if (model->release)
            model->release(model->context);
        weft_model_free(model->base);
        free(model);
    }
}

size_t weft_model_input_count(const weft_model *model) {
    return model ? (size_t)model->model->input_count : 0;
}

size_t weft_model_output_count(const weft_model *model) {
    return model ? (size_t)model->model->output_count : 0;
}

const weft_port *weft_model_input(const weft_model *model, size_t index) {
    return index < weft_model_input_count(model) ? &model->model->inputs[index] : NULL;
}

const weft_port *weft_model_output(const weft_model *model, size_t index) {
    return index < weft_model_output_count(model) ? &model->model->outputs[index] : NULL;
}

size_t weft_model_operator_count(const weft_model *model, const char *op_type) {
    const Graph *graph = model && op_type ? model->model->graph : NULL;
    size_t count = 0;
    for (int n = 0; graph && n < graph->node_count; n++)
        count += source_is(graph->nodes[n], op_type);
    return count;
}

const char *weft_port_name(const weft_port *port) {
    return port ? port->name : "";
}

int weft_port_is_sequence(const weft_port *port) {
    return port && port->is_sequence;
}

int weft_port_is_optional(const weft_port *port) {
    return port && port->is_optional;
}

weft_type weft_port_type(const weft_port *port) {
    return port ? (weft_type)port->dtype : WEFT_UNDEFINED;
}

int64_t weft_port_rank(const weft_port *port) {
    return port ? port->rank : -1;
}

static bool has_axis(const weft_port *port, size_t axis) {
    return weft_port_rank(port) > 0 && axis < (size_t)port->rank;
}

int64_t weft_port_dim(const weft_port *port, size_t axis) {
    return has_axis(port, axis) ? port->dim[axis] : -1;
}

const char *weft_port_dim_name(const weft_port *port, size_t axis) {
    return has_axis(port, axis) ? port->dim_name[axis] : "";
}

weft_status weft_model_inspect(const weft_model *model, char **text) {
    if (!GIVEN(text))
        return WEFT_BAD_ARGUMENT;
    Text listing = {0};
    if (model)
        graph_print(model->model->graph, &listing);
    return give_text(&listing, GIVEN(model), text);
}

weft_status weft_operators(char **text) {
    if (!GIVEN(text))
        return WEFT_BAD_ARGUMENT;
    Text listing = {0};
    text_append(&listing, "## ONNX operators\n\n");
    list_onnx_operators(&listing);
    text_append(&listing, "\n\n## Core operators\n\n| Operator | Gives |\n|---|---|\n");
    for (Op op = OP_INPUT; op < OP_END; op++)
        text_format(&listing, "| `%s` | %s |\n", op_name(op), op_descriptor(op)->summary);
    text_append(&listing, "\n## Scalar functions of `map`\n\n");
    for (Fn fn = FN_CONSTANT; fn < FN_END; fn++)
        text_format(&listing, "%s%s", fn_info(fn)->name, fn + 1 < FN_END ? ", " : "\n");
    return give_text(&listing, true, text);
}
