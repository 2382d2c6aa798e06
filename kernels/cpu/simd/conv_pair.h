/* Which convolutions the kernel of conv_pair takes. */
#ifndef WEFT_KERNELS_CPU_SIMD_CONV_PAIR_H
#define WEFT_KERNELS_CPU_SIMD_CONV_PAIR_H

#include "graph/graph.h"
#include "kernels/cpu/simd/simd.h"

/* Target.pairs */
#define pair_pays SIMD_NAME(pair_pays)
bool pair_pays(const Node *pointwise, const Node *depthwise);

#endif
