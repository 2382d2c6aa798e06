/* How a source graph is quantized already, whichever tool has done it. */
#ifndef WEFT_API_QUANTIZERS_H
#define WEFT_API_QUANTIZERS_H

#include "api/json_writer.h"
#include "graph/source.h"

typedef enum {
    LAYER_NONE, /* the node is no convolution or matrix product */
    LAYER_FLOAT,
    LAYER_WEIGHT_ONLY, /* one factor is quantized */
    LAYER_QUANTIZED,   /* both are */
} LayerKind;

LayerKind layer_kind(const Node *node);

/* The DequantizeLinear whose result this is, perhaps moved about; or null. */
const Node *find_dequantizer(const Value *value);

/* QuantizeLinear or DequantizeLinear, of any domain. */
bool is_quantizer(const Node *node);

/* By node, a number from 1 that Q/DQ nodes share if they are tied, and else 0. Tensors are tied if
 * they have one scale and zero point, and only nodes that move elements stand between them. Null if
 * memory runs out. */
const int *find_ties(const Graph *graph, Arena *arena);

/* The key "quantizer" of a Q/DQ node. */
void describe_quantizer(Json *json, const Node *node, int tie);

#endif
