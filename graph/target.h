/* What the passes and the memory plan need to know of a back end. */
#ifndef WEFT_GRAPH_TARGET_H
#define WEFT_GRAPH_TARGET_H

#include "graph/graph.h"

typedef struct Target {
    /* Its kernels can read and write host memory, so a Transfer to or from the host may be left
     * out. */
    bool reaches_host_memory;

    /* Its streams run on the threads that also divide each kernel. */
    bool streams_share_threads;

    /* It has fast kernels for float16 and bfloat16, which sum in float32. */
    bool computes_halves;

    /* Its 16-bit convolutions write so many channels at a time; 0 if any number will do. */
    int half_channel_step;

    /* It has kernels for integer matmul and conv, in all their forms but for the activations that
     * `fuses` declines. Without them quantized models are computed in float32. */
    bool computes_integers;

    /* Whether this matmul or conv can take an epilogue with this activation, or FN_NONE. */
    bool (*fuses)(const Node *node, Fn activation);

    /* Whether this matmul or conv wants its weight, whose shape is static, packed; and how. The
     * answer depends on the weight and the attributes, never on the other operands' sizes, so that
     * one packed weight serves every plan. */
    bool (*packs)(const Node *node, Packing *packing);

    /* Whether these two convs, which have the form of a conv_pair, are faster as one. Null if the
     * back end has no such kernel. */
    bool (*pairs)(const Node *pointwise, const Node *depthwise);

    /* Whether the node's kernel accepts a pitch (kernels/backend.h) on all its operands. */
    bool (*accepts_pitch)(const Node *node);
} Target;

#endif
