#include "api/samples.h"

#include "api/ranks_shares.h"

#include <string.h>
#include <strings.h>

enum { PICTURE_RANK = 4 };

/* ---- Which axes hold the samples ---- */

static bool names_a_batch(const Samples *samples) {
    for (int i = 0; i < samples->model->input_count; i++)
        for (int axis = 0; axis < MAX_RANK; axis++)
            if (samples->axes[i].batch_axis == axis || is_called_batch(&samples->axes[i], axis))
                return true;
    return false;
}

static bool take_fixed_axes(Samples *samples) {
    const Port *ports = samples->model->inputs;
    int64_t batch = ports[0].rank > 0 ? ports[0].dim[0] : 0;
    for (int i = 0; i < samples->model->input_count; i++)
        samples->axes[i].batch_axis = ports[i].rank > 0 && ports[i].dim[0] == batch ? 0 : NO_AXIS;
    return batch > 0;
}

/* Among several open axes, the first of pictures or of an input that calls it N. */
static bool take_leading_axes(Samples *samples) {
    const Port *ports = samples->model->inputs;
    const char *name = ports[0].rank > 0 ? ports[0].dim_name[0] : "";
    for (int i = 0; i < samples->model->input_count; i++) {
        bool shares = *name && ports[i].rank > 0 && strcmp(ports[i].dim_name[0], name) == 0;
        samples->axes[i].batch_axis = i == 0 || shares ? 0 : NO_AXIS;
    }
    return samples->axes[0].open[0] && (ports[0].rank == PICTURE_RANK ||
                                        strcasecmp(name, "n") == 0 || strcasecmp(name, "b") == 0);
}

/* Such rows may name the samples that they belong to, so those cannot be cut off. */
static bool has_other_rows(const Samples *samples) {
    for (int i = 0; i < samples->model->input_count; i++)
        if (samples->axes[i].batch_axis == NO_AXIS && samples->axes[i].open[0])
            return true;
    return false;
}

static bool find_axes(Samples *samples) {
    const Model *model = samples->model;
    if (model->input_count == 0)
        return false;
    bool is_fixed_at_one =
        model->inputs[0].rank > 0 && model->inputs[0].dim[0] == 1 && !names_a_batch(samples);
    Error doubt;
    return ((!is_fixed_at_one && find_share_axes(model, samples->axes, &doubt)) ||
            take_fixed_axes(samples) || take_leading_axes(samples)) &&
           !has_other_rows(samples);
}

bool samples_start(Samples *samples, DataJob *job, const Model *model, Arena *arena, Error *error) {
    int count = model->input_count;
    const char *feed = option_text(job->session_options, "feed");
    *samples = (Samples){
        .job = job,
        .model = model,
        .axes = ARENA_NEW(arena, InputAxes, count),
        .fixed_batch = 1,
        .joins_shares = job->communicator && feed && strcmp(feed, "share") == 0,
        .feed = {ARENA_NEW(arena, Type, count), ARENA_NEW(arena, const void *, count), true},
        .bindings = ARENA_NEW(arena, weft_binding, count),
        .joined = ARENA_NEW(arena, weft_tensor *, count),
        .cut = ARENA_NEW(arena, weft_tensor *, count),
    };
    if (!samples->axes || !samples->feed.types || !samples->feed.data || !samples->bindings ||
        !samples->joined || !samples->cut)
        return FAIL_MEMORY(error);
    if (!describe_input_axes(model, option_text(job->session_options, "batch-axis"), samples->axes,
                             error))
        return false;
    if (samples->joins_shares &&
        (!find_share_axes(model, samples->axes, error) ||
         weft_options_set(job->session_options, "feed", "whole") != WEFT_OK ||
         weft_options_set(job->session_options, "rebatch", "1") != WEFT_OK))
        return false;
    samples->knows_axes = samples->joins_shares ? !has_other_rows(samples) : find_axes(samples);
    for (int i = 0; samples->knows_axes && i < count; i++) {
        int axis = samples->axes[i].batch_axis;
        if (axis != NO_AXIS && axis < model->inputs[i].rank)
            samples->fixed_batch = max_int(samples->fixed_batch, model->inputs[i].dim[axis]);
    }
    return true;
}

/* ---- Batches ---- */

typedef struct {
    Samples *samples;
    int64_t limit;
    BatchVisitor visit;
    void *context;
} Walk;

static bool take_inputs(Samples *samples, const weft_batch *batch, Error *error) {
    const Model *model = samples->model;
    if (!bind_inputs(model, batch->inputs, batch->input_count, true, &samples->feed, error))
        return false;
    for (int i = 0; i < model->input_count; i++) {
        weft_binding *binding = &samples->bindings[i];
        for (size_t j = 0; j < batch->input_count; j++)
            if (strcmp(batch->inputs[j].name, model->inputs[i].name) == 0)
                *binding = batch->inputs[j];
        int axis = samples->axes[i].batch_axis;
        if (!samples->joins_shares || axis == NO_AXIS)
            continue;
        if (!data_job_gather(samples->job, binding->tensor, axis, &samples->joined[i]))
            return false;
        binding->tensor = samples->joined[i];
    }
    return true;
}

/* -1 if the inputs do not tell, or cannot be cut. */
static int64_t count_samples(const Samples *samples) {
    int64_t count = -1;
    for (int i = 0; samples->knows_axes && i < samples->model->input_count; i++) {
        const weft_tensor *tensor = samples->bindings[i].tensor;
        const Shape *shape = &tensor->tensor.shape;
        int axis = samples->axes[i].batch_axis;
        if (axis == NO_AXIS)
            continue;
        if (axis >= shape->rank || (count >= 0 && count != shape->dim[axis]) ||
            (tensor->is_on_gpu && axis > 0))
            return -1;
        count = shape->dim[axis];
    }
    return count;
}

/* Along the first axis it is a view. */
static weft_tensor *first_samples(const weft_tensor *whole, int axis, int64_t count, Error *error) {
    const Tensor *from = &whole->tensor;
    Shape shape = from->shape;
    shape.dim[axis] = count;
    weft_tensor *part = axis == 0 ? tensor_handle(from, false) : NULL;
    if (part) {
        *part = *whole;
        part->owns_data = false;
        part->characters = (Arena){0};
        part->tensor.shape = shape;
        return part;
    }
    if (axis == 0 || weft_tensor_create(weft_tensor_type(whole), (size_t)shape.rank, shape.dim,
                                        &part) != WEFT_OK) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    size_t step = (size_t)shape_span(&shape, axis + 1, shape.rank) * dtype_size(from->dtype);
    size_t bytes = (size_t)count * step, pitch = (size_t)from->shape.dim[axis] * step;
    for (size_t row = 0; bytes > 0 && row < (size_t)shape_span(&shape, 0, axis); row++)
        memcpy((char *)part->tensor.data + row * bytes, (const char *)from->data + row * pitch,
               bytes);
    return part;
}

static bool cut_batch(Samples *samples, int64_t limit, Error *error) {
    int64_t count = count_samples(samples), room = limit - samples->count;
    samples->count += count < 0 ? 1 : min_int(count, room);
    samples->job->has_enough = samples->count >= limit;
    for (int i = 0; count > room && i < samples->model->input_count; i++) {
        weft_binding *binding = &samples->bindings[i];
        if (samples->axes[i].batch_axis == NO_AXIS)
            continue;
        binding->tensor = samples->cut[i] =
            first_samples(binding->tensor, samples->axes[i].batch_axis, room, error);
        if (!binding->tensor)
            return false;
    }
    return true;
}

static bool visit_part(void *context, const weft_batch *batch, Error *error) {
    const Walk *walk = context;
    Samples *samples = walk->samples;
    int count = samples->model->input_count;
    weft_batch part = {samples->bindings, (size_t)count, batch->origin};
    bool ok = take_inputs(samples, batch, error) && cut_batch(samples, walk->limit, error) &&
              walk->visit(walk->context, &part, error);
    for (int i = 0; i < count; i++) {
        weft_tensor_free(samples->cut[i]);
        weft_tensor_free(samples->joined[i]);
        samples->cut[i] = samples->joined[i] = NULL;
    }
    return ok;
}

bool samples_pass(Samples *samples, int64_t limit, const char *purpose, BatchVisitor visit,
                  void *context, Error *error) {
    Walk walk = {samples, limit == ALL_SAMPLES ? limit : round_up(limit, samples->fixed_batch),
                 visit, context};
    samples->count = 0;
    return data_job_pass(samples->job, purpose, visit_part, &walk, error);
}
