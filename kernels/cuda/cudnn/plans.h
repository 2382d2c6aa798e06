/* Execution plans, shared by the kernels of a device that have equal graphs, and kept on disk. */
#ifndef WEFT_KERNELS_CUDA_CUDNN_PLANS_H
#define WEFT_KERNELS_CUDA_CUDNN_PLANS_H

#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/cudnn/engines.h"

typedef struct DnnPlan DnnPlan;

/* STATUS_UNSUPPORTED if cuDNN is missing or has no engine. policy.tunes holds only on a device that
 * tunes, and the device sets policy.multiprocessors. */
DnnPlan *dnn_plan_acquire(Cudnn *cudnn, const DnnGraph *graph, DnnPolicy policy, Error *error);
void dnn_plan_release(DnnPlan *plan);

size_t dnn_plan_workspace_bytes(const DnnPlan *plan);

bool dnn_plan_launch(DnnPlan *plan, const DnnGraph *graph, const Launch *launch,
                     const DnnAddresses *addresses, Error *error);

/* Whether it has failed without ever having run. It is then not handed out again. */
bool dnn_plan_is_broken(const DnnPlan *plan);

#endif
