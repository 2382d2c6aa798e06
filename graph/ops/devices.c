/* Operators that move data between devices. */
#include "graph/ops/common.h"

#define SHARD_FIELDS \
    AXIS_FIELD, FIELD("outer", FIELD_INT64, shard.outer), FIELD("inner", FIELD_INT64, shard.inner)

/* The samples along the sharded axis of an input; -1 if that is a run-time size. */
static bool count_samples(const Inference *in, int input, int64_t *samples) {
    const Shard *shard = &in->attrs->shard;
    const Shape *shape = input_shape(in, input);
    int64_t per_sample = 0;
    Dim length = shape->dim[in->attrs->axis];
    if (shard->outer < 1 || shard->inner < 1 ||
        !checked_multiply(shard->outer, shard->inner, &per_sample) ||
        (dim_is_static(length) && length % per_sample != 0))
        return BAD_NODE(in, "axis %d of %s is not %" PRId64 " x samples x %" PRId64,
                        in->attrs->axis, INPUT_TEXT(in, input), shard->outer, shard->inner);
    *samples = dim_is_static(length) ? length / per_sample : -1;
    return true;
}

static bool infer_device_scatter(const Inference *in) {
    const Shard *shard = &in->attrs->shard;
    int64_t samples = 0;
    if (!expect_axis(in) || !count_samples(in, 0, &samples))
        return false;
    if (shard->first < 0 || shard->count < 0 || shard->count > samples - shard->first)
        return BAD_NODE(in, "%" PRId64 " samples from %" PRId64 " are not among %" PRId64,
                        shard->count, shard->first, samples);
    Shape shape = *input_shape(in, 0);
    shape.dim[in->attrs->axis] = shard->outer * shard->count * shard->inner;
    return give(in, in->inputs[0].dtype, &shape);
}

const Descriptor device_scatter_descriptor = {
    .name = "Scatter",
    .summary = "one device's samples of a whole tensor",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .flags = OP_IS_MOVE | OP_IS_NOT_FROZEN,
    .fields = FIELDS(SHARD_FIELDS, FIELD("first", FIELD_INT64, shard.first),
                     FIELD("count", FIELD_INT64, shard.count)),
    .infer = infer_device_scatter,
};

static bool infer_device_gather(const Inference *in) {
    if (!concat_descriptor.infer(in))
        return false;
    int64_t samples = 0;
    for (int i = 0; i < in->input_count; i++)
        if (!count_samples(in, i, &samples))
            return false;
    return true;
}

const Descriptor device_gather_descriptor = {
    .name = "Gather",
    .summary = "joins the devices' shards on one device or the host",
    .required_inputs = 1,
    .input_count = ANY_COUNT,
    .output_count = 1,
    .flags = OP_IS_MOVE | OP_IS_NOT_FROZEN,
    .fields = FIELDS(SHARD_FIELDS),
    .infer = infer_device_gather,
};

const Descriptor device_all_gather_descriptor = {
    .name = "AllGather",
    .summary = "joins the devices' shards on each of several devices",
    .required_inputs = 1,
    .input_count = ANY_COUNT,
    .output_count = 1,
    .flags = OP_IS_MOVE | OP_IS_NOT_FROZEN,
    .fields = FIELDS(SHARD_FIELDS),
    .infer = infer_device_gather,
};

static bool infer_route(const Inference *in) {
    const Shape *indices = input_shape(in, 0);
    const Attrs *attrs = in->attrs;
    if (indices->rank == 0 || attrs->axis < 0 || attrs->axis >= indices->dim[indices->rank - 1] ||
        attrs->shard.outer < 1 || attrs->shard.inner < 1)
        return BAD_NODE(in, "cannot route column %d of %s", attrs->axis, INPUT_TEXT(in, 0));
    return expect_dtype(in, 0, "the indices", DTYPE_I64) &&
           expect_dtype(in, 1, "the positions", DTYPE_I64) &&
           expect_shape(in, 1, "the positions", &SHAPE(attrs->offset[1])) &&
           give(in, DTYPE_I64, indices);
}

const Descriptor route_descriptor = {
    .name = "Route",
    .summary = "indices of samples, counted within the device that holds them",
    .required_inputs = 1,
    .input_count = 2,
    .output_count = 1,
    .fields = FIELDS(SHARD_FIELDS, FIELD("first", FIELD_DIM, offset[0]),
                     FIELD("count", FIELD_DIM, offset[1]), FIELD("of", FIELD_DIM, offset[2])),
    .infer = infer_route,
};

static bool infer_all_reduce(const Inference *in) {
    if (in->attrs->combine == COMBINE_REPLACE || in->attrs->combine == COMBINE_COUNT)
        return BAD_NODE(in, "terms cannot combine by %s", combine_names[in->attrs->combine]);
    for (int i = 1; i < in->input_count; i++)
        if (!expect_dtype(in, i, "each term", in->inputs[0].dtype) ||
            !expect_shape(in, i, "each term", input_shape(in, 0)))
            return false;
    return give(in, in->inputs[0].dtype, input_shape(in, 0));
}

static double all_reduce_flops(const Node *node) {
    return output_elements(node) * (node->input_count - 1);
}

const Descriptor device_all_reduce_descriptor = {
    .name = "AllReduce",
    .summary = "combines the devices' terms",
    .required_inputs = 1,
    .input_count = ANY_COUNT,
    .output_count = 1,
    .flags = OP_IS_MOVE | OP_IS_NOT_FROZEN,
    .fields = FIELDS(COMBINE_FIELD),
    .infer = infer_all_reduce,
    .flops = all_reduce_flops,
};

static bool infer_transfer(const Inference *in) {
    return give(in, in->inputs[0].dtype, input_shape(in, 0));
}

const Descriptor device_transfer_descriptor = {
    .name = "Transfer",
    .summary = "a tensor on another device or the host",
    .required_inputs = 1,
    .input_count = 1,
    .output_count = 1,
    .flags = OP_IS_MOVE | OP_IS_NOT_FROZEN,
    .infer = infer_transfer,
};
