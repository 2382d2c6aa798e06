#include "api/survey.h"

#include "kernels/backend.h"

static bool is_on_host(const weft_batch *batch, const void *data) {
    for (size_t i = 0; i < batch->input_count; i++)
        if (batch->inputs[i].tensor->tensor.data == data)
            return !batch->inputs[i].tensor->is_on_gpu;
    return true;
}

static bool bind_batch(const Model *model, const weft_batch *batch, bool needs_data, Arena *arena,
                       Feed *feed, Error *error) {
    feed->types = ARENA_NEW(arena, Type, model->input_count);
    feed->data = ARENA_NEW(arena, const void *, model->input_count);
    if (!feed->types || !feed->data)
        return FAIL_MEMORY(error);
    if (!bind_inputs(model, batch->inputs, batch->input_count, needs_data, feed, error))
        return false;
    for (int i = 0; i < model->input_count; i++)
        if (!is_on_host(batch, feed->data[i]))
            feed->data[i] = NULL;
    return true;
}

bool feed_from_batch(const Model *model, const weft_batch *batch, bool any_batch, Arena *arena,
                     Feed *feed, Error *error) {
    *feed = (Feed){.any_batch = any_batch};
    return bind_batch(model, batch, false, arena, feed, error);
}

static bool feed_one_part(const Model *model, const weft_batch *batch, Arena *arena, Feed *feed,
                          Error *error) {
    *feed = (Feed){.any_batch = true};
    if (!bind_batch(model, batch, true, arena, feed, error))
        return false;
    for (int i = 0; i < model->input_count; i++) {
        Shape *shape = &feed->types[i].shape;
        int axis = other_batch_axis(&model->inputs[i], shape);
        if (axis == NO_AXIS)
            continue;
        shape->dim[axis] = model->inputs[i].dim[axis];
        feed->data[i] = NULL;
    }
    return true;
}

bool survey_batch(const Model *model, const weft_batch *batch, Unit *unit, ValueSurvey survey,
                  Error *error) {
    Feed feed;
    if (!model_check_support(model, error) ||
        !feed_one_part(model, batch, &unit->arena, &feed, error))
        return false;
    DeviceOptions options = {.index = -1, .threads = 1, .all_threads = 1, .streams = 1};
    Device *cpu = cpu_backend.open(&options, error);
    if (!cpu)
        return false;
    unit->evaluator = cpu_evaluator(cpu);
    bool surveyed = model_survey(model, unit, feed.types, feed.data, survey, error);
    if (!surveyed)
        explain_inputs(model, &feed, error);
    unit->evaluator = (Evaluator){0};
    cpu_backend.close(cpu);
    return surveyed;
}
