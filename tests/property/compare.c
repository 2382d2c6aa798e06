#include "tests/property/compare.h"

#include "tests/property/reference.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The generator keeps the elements near 1. */
static const double tolerance = 1e-4;

static bool tensors_agree(const Tensor *found, const Tensor *expected, bool rounded, Error *error) {
    DType dtype = expected->dtype;
    if (found->dtype != dtype || !shape_equal(&found->shape, &expected->shape))
        return FAIL(error, STATUS_INTERNAL, "expected %s %s, found %s %s", dtype_name(dtype),
                    shape_text(&expected->shape).text, dtype_name(found->dtype),
                    shape_text(&found->shape).text);
    size_t size = dtype_size(dtype);
    for (int64_t i = 0; i < shape_elements(&expected->shape); i++) {
        double x = element_real(dtype, found->data, i);
        double y = element_real(dtype, expected->data, i);
        size_t offset = (size_t)i * size;
        bool agrees =
            rounded && dtype_is(dtype, FAMILY_FLOAT)
                ? fabs(x - y) <= tolerance * (1 + fabs(y))
                : memcmp((char *)found->data + offset, (char *)expected->data + offset, size) == 0;
        if (!agrees)
            return FAIL(error, STATUS_INTERNAL, "element %" PRId64 " of %s is %.9g, not %.9g", i,
                        shape_text(&found->shape).text, x, y);
    }
    return true;
}

bool outputs_agree(const Tensor *found, const Tensor *expected, int count, uint64_t rounded,
                   Error *error) {
    for (int i = 0; i < count; i++)
        if (!tensors_agree(&found[i], &expected[i], rounded >> i & 1, error))
            return FAIL_IN(error, "output %d", i);
    return true;
}

static bool sums_floats(const Node *node) {
    Combine combine = node->attrs.combine;
    return node->op == OP_DEVICE_ALL_REDUCE && dtype_is(node->outputs->type.dtype, FAMILY_FLOAT) &&
           (combine == COMBINE_SUM || combine == COMBINE_PRODUCT);
}

uint64_t outputs_summed_across_devices(const Graph *graph) {
    bool *follows = take_memory(&graph->unit->arena, graph->node_count, sizeof *follows);
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        follows[i] = sums_floats(node);
        for (int j = 0; j < node->input_count; j++)
            follows[i] |= node->inputs[j] && follows[node->inputs[j]->node->id];
    }
    uint64_t outputs = 0;
    for (int i = 0; i < graph->output_count; i++)
        outputs |= (uint64_t)follows[graph->outputs[i]->node->id] << i;
    return outputs;
}
