/* Work that only the host can do, such as on the characters of strings, or a user's operator.
 *
 * An OP_HOST_CALL node stands on a device like any other. The executor calls its function between
 * two segments, and copies the operands to the host and back where the device has its own memory.
 * It is never folded, divided or differentiated. */
#ifndef WEFT_GRAPH_HOST_CALL_H
#define WEFT_GRAPH_HOST_CALL_H

#include "graph/builder.h"
#include "graph/strings.h"

/* In the shape of a result: only the function can tell. */
enum { OPEN_LENGTH = -1 };

/* One call. All tensors are dense and on the host, and any may be empty. The outputs start as
 * zeros. One with an OPEN_LENGTH has no data until host_shape_output. */
typedef struct {
    const Tensor *inputs;
    Tensor *outputs;
    int input_count, output_count;
    Strings *strings;
    Arena *scratch; /* released after the call */
    Error *error;
} HostFrame;

typedef bool HostKernel(const void *context, HostFrame *frame);

typedef struct HostFunction {
    const char *name;
    HostKernel *kernel;
    const void *context; /* lives as long as the unit */
    int result_count;
    const Type *results; /* in a node's, a dimension -1 - i stands for attrs.offset[i] */
} HostFunction;

/* The function's results, whose dimensions may be run-time sizes or open; null after a failure. The
 * function and its results are copied. */
Value **b_host_call(Builder *b, const HostFunction *function, Value *const *inputs,
                    int input_count);

/* The same for one result. */
Value *b_host_op(Builder *b, HostFunction function, DType dtype, Shape shape, Value *const *inputs,
                 int input_count);

/* ---- For kernels ---- */

/* Settles the open lengths, and fails if the shape differs in any other. */
bool host_shape_output(HostFrame *frame, int index, const Shape *shape);

/* Zeroed scratch memory, or null. */
void *host_allocate(HostFrame *frame, size_t count, size_t size);

/* The characters of an element of a tensor of strings. */
bool host_string(HostFrame *frame, const Tensor *tensor, int64_t index, String *string);

/* Sets such an element. It fails once the strings that a run has made take this much. */
enum { MOST_MADE_STRING_BYTES = 1 << 30 };
bool host_set_string(HostFrame *frame, const Tensor *tensor, int64_t index, String string);

#endif
