/* Moves a trainer's tensors between the devices and the caller, or a model. */
#include "api/trainer.h"
#include "api/weight_grid.h"

#include <math.h>
#include <string.h>

/* Reading would place the variables, which is the first batch's to do. */
static bool is_untouched(const Variable *variable) {
    return variable->leader->holders == 0;
}

static bool copy_initial(const Variable *variable, Tensor *result) {
    const Tensor *initial = &variable->initial.tensor;
    *result = (Tensor){initial->dtype, initial->shape, buffer_allocate(tensor_bytes(initial) + 1)};
    if (result->data && initial->data)
        memcpy(result->data, initial->data, tensor_bytes(initial));
    else if (result->data)
        memset(result->data, 0, tensor_bytes(initial));
    return result->data != NULL;
}

/* The caller frees the results' data, also after a failure. */
static bool read_variables(weft_trainer *trainer, Variable *const *variables, int count,
                           Tensor *results, Error *error) {
    bool untouched = true;
    for (int i = 0; i < count; i++)
        untouched = untouched && is_untouched(variables[i]);
    for (int i = 0; untouched && i < count; i++)
        if (!copy_initial(variables[i], &results[i]))
            return FAIL_MEMORY(error);
    if (untouched)
        return true;
    if (!trainer_executor(trainer, error))
        return false;
    Routine routine = {unit_create(error)};
    const Graph *graph = routine.unit ? build_readout(variables, count, routine.unit, error) : NULL;
    bool ok = routine_plan(trainer, &routine, graph, error) &&
              plan_run(routine.plan, NULL, NULL, results, NULL, error);
    routine_release(&routine);
    return ok;
}

static bool get(weft_trainer *trainer, weft_binding *tensors, int count, Arena *arena,
                Error *error) {
    Variable **variables = ARENA_NEW(arena, Variable *, count);
    Tensor *results = ARENA_NEW(arena, Tensor, count);
    if (!variables || !results)
        return FAIL_MEMORY(error);
    for (int i = 0; i < count; i++) {
        const TrainerTensor *tensor = find_trainer_tensor(trainer, tensors[i].name, error);
        if (!tensor)
            return false;
        if (tensors[i].tensor)
            return FAIL(error, STATUS_BAD_ARGUMENT, "the tensor for \"%s\" must be null",
                        tensors[i].name);
        variables[i] = tensor->variable;
    }
    bool ok = read_variables(trainer, variables, count, results, error);
    for (int i = 0; ok && i < count; i++) {
        tensors[i].tensor = tensor_handle(&results[i], false);
        ok = tensors[i].tensor || FAIL_MEMORY(error);
    }
    for (int i = 0; i < count; i++) {
        if (ok) {
            tensors[i].tensor->owns_data = true;
            continue;
        }
        weft_tensor_free(tensors[i].tensor);
        tensors[i].tensor = NULL;
        buffer_free(results[i].data);
    }
    return ok;
}

weft_status weft_trainer_get(weft_trainer *trainer, weft_binding *tensors, size_t count) {
    Arena arena = {0};
    bool ok = GIVEN(trainer) && (count == 0 || (GIVEN(tensors) && get(trainer, tensors, (int)count,
                                                                      &arena, thread_error())));
    arena_release(&arena);
    return status_of(ok);
}

/* ---- Setting ---- */

static bool check_value(const weft_trainer *trainer, const weft_binding *binding, Error *error) {
    const TrainerTensor *tensor = find_trainer_tensor(trainer, binding->name, error);
    if (!tensor)
        return false;
    const Tensor *wanted = &tensor->variable->initial.tensor;
    const Tensor *given =
        binding->tensor && !binding->tensor->is_on_gpu ? &binding->tensor->tensor : NULL;
    if (!given || (!given->data && tensor_bytes(given) > 0))
        return FAIL(error, STATUS_BAD_ARGUMENT, "\"%s\" needs a tensor with data on the host",
                    binding->name);
    return (given->dtype == wanted->dtype && shape_equal(&given->shape, &wanted->shape)) ||
           FAIL(error, STATUS_BAD_INPUT, "\"%s\" is %s %s, but the tensor given is %s %s",
                binding->name, dtype_name(wanted->dtype), shape_text(&wanted->shape).text,
                dtype_name(given->dtype), shape_text(&given->shape).text);
}

/* Until an update has run, some holder may have yet to make its copy from the initial value. */
static bool set_value(weft_trainer *trainer, const weft_binding *binding, Error *error) {
    TrainerTensor *tensor = find_trainer_tensor(trainer, binding->name, error);
    const Tensor *given = &binding->tensor->tensor;
    if (tensor_bytes(given) == 0)
        return true;
    if (!trainer->updates[PHASE_WEIGHT].plan) {
        if (!tensor->own_initial)
            tensor->own_initial = buffer_allocate(tensor_bytes(given));
        if (!tensor->own_initial)
            return FAIL_MEMORY(error);
        tensor->variable->initial.tensor.data =
            memcpy(tensor->own_initial, given->data, tensor_bytes(given));
    }
    int device_count = 0;
    Executor *executor = session_lend_executor(trainer->sessions[TASK_BACKWARD], &device_count);
    return executor_overwrite(executor, tensor->variable, given->data, error);
}

weft_status weft_trainer_set(weft_trainer *trainer, const weft_binding *tensors, size_t count) {
    Error *error = thread_error();
    bool ok = GIVEN(trainer) && (count == 0 || GIVEN(tensors));
    for (size_t i = 0; ok && i < count; i++)
        ok = check_value(trainer, &tensors[i], error);
    for (size_t i = 0; ok && i < count; i++)
        ok = set_value(trainer, &tensors[i], error);
    return status_of(ok);
}

/* ---- Exporting ---- */

/* `trained` has an entry for each value, with data where that is a variable. */
static void write_elements(const Trainee *trainee, const Tensor *trained, const Tensor *real,
                           Tensor *stored) {
    WeightGrid grid = trainee->quantizer ? weight_grid(trainee->quantizer) : (WeightGrid){0};
    if (trainee->quantizer && trained[trainee->quantizer->inputs[1]->id].data)
        grid.scales = &trained[trainee->quantizer->inputs[1]->id];
    bool is_integer = !dtype_is(stored->dtype, FAMILY_FLOAT) && trainee->quantizer;
    for (int64_t i = 0, count = shape_elements(&stored->shape); i < count; i++) {
        double x = element_real(real->dtype, real->data, i);
        if (trainee->quantizer && trainee->highest > 0) {
            double limit = trainee->highest * grid_scale(&grid, i);
            x = fmax(-limit, fmin(x, limit));
        }
        if (is_integer)
            x = nearbyintf((float)x / (float)grid_scale(&grid, i)) + grid_zero(&grid, i);
        element_set_real(stored->dtype, stored->data, i, x);
    }
}

static Graph *with_new_values(const Training *training, const Tensor *trained, Unit *unit,
                              Error *error) {
    const Graph *graph = training->graph;
    Editor editor;
    editor_start(&editor, graph, unit, error);
    for (int n = 0; n < graph->node_count && !editor.failed; n++) {
        const Node *node = graph->nodes[n];
        const Value *value = node->outputs;
        if (node->op != OP_PARAMETER || !trained[value->id].data) {
            editor_copy(&editor, node);
            continue;
        }
        Tensor stored = *source_constant(value);
        stored.data = EDITOR_NEW(&editor, char, tensor_bytes(&stored));
        if (stored.data)
            write_elements(&training->trainees[value->id], trained, &trained[value->id], &stored);
        editor.values[value->id] = editor_parameter(&editor, value->name, stored);
    }
    return editor_finish(&editor, NULL, 0);
}

static weft_model *export_model(weft_trainer *trainer, Arena *arena, Error *error) {
    const Training *training = &trainer->training;
    int values = training->graph->value_count, count = 0;
    Variable **variables = ARENA_NEW(arena, Variable *, values);
    Tensor *results = ARENA_NEW(arena, Tensor, values), *trained = ARENA_NEW(arena, Tensor, values);
    if (!variables || !results || !trained) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    for (int id = 0; id < values; id++)
        if (training->trainees[id].variable)
            variables[count++] = training->trainees[id].variable;
    Unit *unit =
        read_variables(trainer, variables, count, results, error) ? unit_create(error) : NULL;
    for (int id = 0, next = 0; id < values; id++)
        if (training->trainees[id].variable)
            trained[id] = results[next++];
    const Graph *graph = unit ? with_new_values(training, trained, unit, error) : NULL;
    for (int i = 0; i < count; i++)
        buffer_free(results[i].data);
    return model_with_graph(trainer->model, unit, graph, true, error);
}

weft_status weft_trainer_export(weft_trainer *trainer, weft_model **model) {
    if (!GIVEN(model))
        return WEFT_BAD_ARGUMENT;
    Arena arena = {0};
    *model = GIVEN(trainer) ? export_model(trainer, &arena, thread_error()) : NULL;
    arena_release(&arena);
    return status_of(*model != NULL);
}
