/* Keeps the best k of a line in a heap with the worst on top, so that most elements cost one
 * comparison. */
#include "kernels/cpu/copy.h"
#include "kernels/portable/bodies/combine.h"
#include "kernels/portable/heap.h"
#include "kernels/portable/kernels.h"

typedef struct {
    Lines input, output;
} TopK;

SPECIALIZED void select_best(const Work *work, DType dtype, const void *x) {
    const TopK *plan = work->state;
    int64_t k = plan->output.length, length = plan->input.length, step = plan->input.inner;
    int64_t flip = work->attrs->combine == COMBINE_MAX ? -1 : 0;
    Ranked *heap = work->memory;
    for (int64_t i = 0; i < k; i++)
        heap[i] = (Ranked){element_key(dtype, x, i * step) ^ flip, i};
    heap_build(heap, k);
    for (int64_t i = k; i < length; i++) {
        int64_t badness = element_key(dtype, x, i * step) ^ flip;
        if (badness < heap[0].key)
            heap_replace(heap, k, 0, (Ranked){badness, i});
    }
}

static void select_in_lines(const Work *work, int64_t begin, int64_t end) {
    const TopK *plan = work->state;
    DType dtype = work->inputs[0].dtype;
    int64_t size = (int64_t)dtype_size(dtype), step = plan->input.inner;
    for (int64_t line = begin; line < end; line++) {
        const char *x = input_at(work, 0, line_start(&plan->input, line));
        if (dtype == DTYPE_F32)
            select_best(work, DTYPE_F32, x);
        else
            select_best(work, dtype, x);
        int64_t start = line_start(&plan->output, line), *indices = output_at(work, 1, start);
        char *values = output_at(work, 0, start);
        for (int64_t place = plan->output.length - 1; place >= 0; place--) {
            int64_t index = heap_pop(work->memory, place + 1).tie;
            indices[place * step] = index;
            copy_bytes(values + place * step * size, x + index * step * size, (size_t)size);
        }
    }
}

static bool prepare_top_k(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    TopK plan = {lines_along(&call->inputs[0].shape, call->attrs->axis),
                 lines_along(&call->outputs[0].shape, call->attrs->axis)};
    double cost = (double)plan.input.length + 50 * (double)plan.output.length;
    Division division = {select_in_lines, plan.output.count, cost, WITH_STATE(plan),
                         .memory_bytes = (size_t)plan.output.length * sizeof(Ranked)};
    return divide_work(kernel, &division, error);
}

PORTABLE_KERNEL(TOP_K, top_k, run_work);
