/* The core operators and their attributes: all that a kernel needs to know of the graph.
 *
 * In the comments `x?` is an optional input, and "shaped" means that attrs.shape is the shape of
 * the first output. Axes are never negative. Pictures are channels-last: [N, space..., C]. Indices
 * are int64; a negative one counts from the end, and one out of range is an error. */
#ifndef WEFT_GRAPH_OPS_H
#define WEFT_GRAPH_OPS_H

#include "graph/scalar.h"

typedef enum {
    OP_SOURCE, /* not a core operator: an ONNX node as the user wrote it (graph/source.h) */

    /* Sources */
    OP_INPUT,     /* shaped, with attrs.dtype */
    OP_CONSTANT,  /* shaped, with attrs.dtype and attrs.data */
    OP_PARAMETER, /* attrs.parameter */
    OP_IOTA,      /* shaped; int64 positions along attrs.axis */
    OP_SIZES,     /* shaped [n]; the int64 values of attrs.offset[0..n) */
    OP_READ_SIZE, /* x (one int64) -> nothing; defines the leaf attrs.offset[0] */

    /* attrs.variable (graph/variable.h); never in a subgraph */
    OP_VARIABLE, /* its value when the run begins */
    OP_STORE,    /* x -> nothing; its value from the end of the run on */

    /* inputs... -> y. Runs attrs.program. The inputs have y's rank, and axes of 1 broadcast. */
    OP_MAP,

    /* Movement */
    OP_RESHAPE,   /* x -> y, shaped */
    OP_TRANSPOSE, /* x -> y; y's axis i is x's axis attrs.perm[i] */
    OP_SLICE,     /* x -> y, shaped; y[i] = x[attrs.offset + i * attrs.step] along each axis */
    OP_BROADCAST, /* x -> y, shaped, of the same rank */
    OP_CONCAT,    /* parts... -> y, along attrs.axis */
    OP_PAD, /* x, fill? (one element) -> y, shaped; y[i] = x[i - attrs.offset], else by attrs.pad */

    /* Indexing. With b = attrs.batch_axes <= a = attrs.axis and d = the last dimension of indices:
     *   data [first b axes, up to axis a, d indexed axes, rest]
     *   indices [first b axes, rows..., d]  ->  [first b axes, up to axis a, rows..., rest] */
    OP_GATHER,
    /* data, indices [rows..., d], updates [rows..., rest] -> like data. Rows apply in order,
     * through attrs.combine, so under COMBINE_REPLACE the last one wins. */
    OP_SCATTER,
    OP_GATHER_ELEMENTS,  /* data, indices -> like indices; ONNX's GatherElements on attrs.axis */
    OP_SCATTER_ELEMENTS, /* data, indices, updates -> like data; attrs.axis, attrs.combine */
    /* x -> shaped [count, rank of x]: the positions of x's non-zero elements in row-major order.
     * The graph has counted them already (COMBINE_COUNT). */
    OP_NONZERO,

    /* Along axes. Reduced axes stay, with length 1. */
    OP_REDUCE,     /* x -> y over the mask attrs.axes, by attrs.combine; of nothing, the identity */
    OP_ARG_REDUCE, /* x -> int64 along attrs.axis; attrs.combine (min or max), attrs.arg_last */
    OP_SCAN,       /* x -> y along attrs.axis; attrs.combine (sum or product), attrs.scan */
    /* x -> values, int64 indices; shaped. Along attrs.axis, the best first by attrs.combine (min or
     * max); of equal values the lower index first; NaN counts as the largest. */
    OP_TOP_K,
    /* x (float32), limit (one float32) -> int64, shaped [bins]: how many of x's magnitudes fall in
     * each of so many equal parts of [0, limit]. The last also takes larger ones, and NaN. */
    OP_HISTOGRAM,

    /* Contractions. Matmul and conv end in attrs.epilogue, with bias [N] and a residual like y. */
    /* a [..., M, K], b [..., K, N], bias?, residual? -> [..., M, N]. b has a's rank, and leading
     * axes of 1 broadcast, or it has rank 2. attrs.matmul swaps the last two axes of a or b. */
    OP_MATMUL,
    /* x [N, space..., C], w [O, kernel..., C / groups], bias?, residual? -> [N, space..., O] */
    OP_CONV,
    /* x [N, space..., C], w [C, kernel..., O / groups] -> [N, space..., O]: the gradient of conv by
     * its input. The pads are cut from the result; a negative one adds zeros. */
    OP_CONV_TRANSPOSE,
    /* x [N, space..., C], g [N, space..., O] -> shaped [O, kernel..., C / groups]: the gradient of
     * conv by its weight, where g is that by its result. Of no samples it is zero. */
    OP_CONV_WEIGHT_GRADIENT,
    /* x [N, H, W, C], w, bias?, residual?, pointwise weight [O, 1, 1, C], pointwise bias? -> y: a
     * pointwise conv that ends in attrs.pointwise_epilogue, then a depthwise conv with the first
     * inputs and all other attributes. Both weights are packed. Only Target.pairs asks for it. */
    OP_CONV_PAIR,
    /* Matmul (without attrs.matmul.transpose_a) and conv on bytes, with a result of attrs.dtype.
     * See INTEGER_CONTRACTION_INPUTS. */
    OP_INTEGER_MATMUL,
    OP_INTEGER_CONV,

    /* Sampling */
    OP_POOL,        /* x [N, space..., C] -> [N, space..., C]; attrs.window, attrs.pool */
    OP_RESIZE,      /* x -> y, shaped, along any axes; attrs.resize */
    OP_GRID_SAMPLE, /* x [N, space..., C], grid [N, out..., spatial rank] -> [N, out..., C] */
    OP_ROI_ALIGN,   /* x [N, H, W, C], boxes [K, 4], pictures [K] -> [K, height, width, C] */

    /* Adjoints. They take the operator's attributes and inputs, and last the gradient by its
     * result. They give the gradient by x. */
    OP_POOL_ADJOINT,        /* of a maximum, the first in the window gets all */
    OP_GRID_SAMPLE_ADJOINT, /* and, second, that by the grid */
    OP_ROI_ALIGN_ADJOINT,

    /* Composites */
    OP_SOFTMAX, /* x -> y along attrs.axis; its logarithm with attrs.log_softmax */
    /* x, scale?, bias? -> (x - mean) / sqrt(variance + epsilon) * scale + bias over the mask
     * attrs.axes. Scale and bias have x's rank and broadcast. */
    OP_NORMALIZE,
    /* q [B, S, H*D], k [B, T, H*D], v [B, T, H*E], mask? -> [B, S, H*E]. For each of the H heads,
     * softmax(q k' * scale + mask) v. The mask broadcasts to [B, H, S, T]. Beside 16-bit
     * operands it may be float32. */
    OP_ATTENTION,
    /* boxes [B, N, 4], scores [B, C, N], overlap threshold, score threshold? (one element each)
     * -> int32, shaped [B, C, limit]: the boxes that ONNX's NonMaxSuppression keeps, in its order,
     * then -1. attrs.center_boxes says that a box is (x, y, width, height). */
    OP_NMS,

    /* condition (one bool), captures... -> results... Runs attrs.branch[0] if the condition holds,
     * else attrs.branch[1]. Each takes all the captures as its inputs. */
    OP_IF,
    /* condition (one bool), carried..., captures... -> carried..., collected... Runs
     * attrs.branch[0] while the condition holds. That body takes all inputs but the condition, and
     * gives the next condition, the attrs.carried values for the next trip, and a vector to append
     * to each collected result. Where a carried value's dimension changes, the body's input has a
     * leaf. */
    OP_LOOP,

    /* inputs... -> results... The host runs attrs.host (graph/host_call.h). */
    OP_HOST_CALL,

    /* x -> x in a back end's own arrangement, attrs.pack. The shape stays. */
    OP_PACK,

    /* indices [..., d], positions? -> like indices, with column attrs.axis made to count within one
     * device's shard, or FOREIGN_ROW where another device has the sample. The column indexes an
     * axis [outer, attrs.offset[2], inner] (attrs.shard). The shard has attrs.offset[1] samples:
     * those at the rising `positions`, or else those from attrs.offset[0] on. */
    OP_ROUTE,

    /* Across devices. Only these read memory of a device other than their own. attrs.shard views
     * the whole tensor's axis as [outer, samples, inner]. Any length may be a run-time size, except
     * that of the axis which a Scatter cuts. */
    OP_DEVICE_SCATTER,    /* whole -> samples [first, first + count) */
    OP_DEVICE_GATHER,     /* shards in order... -> whole, on one device or the host */
    OP_DEVICE_ALL_GATHER, /* the same, with a node like it on each other device that needs it */
    OP_DEVICE_ALL_REDUCE, /* terms in order... -> their attrs.combine */
    OP_DEVICE_TRANSFER,   /* x -> x */

    OP_END
} Op;

typedef enum {
    COMBINE_REPLACE,
    COMBINE_SUM,
    COMBINE_PRODUCT,
    COMBINE_MIN, /* NaN if any is; also for bool */
    COMBINE_MAX,
    COMBINE_COUNT, /* of the non-zero elements, as int64; only for reduce */
} Combine;

/* Out of range for any axis, so that a row on the wrong device is an error and never a wrong
 * result. */
#define FOREIGN_ROW (-DIM_LIMIT)

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

enum { MAX_SPATIAL_RANK = 3, MAX_HISTOGRAM_BINS = 8192 };

/* A sliding window. Only the entries below `rank` count. */
typedef struct {
    int rank;
    int64_t size[MAX_SPATIAL_RANK], stride[MAX_SPATIAL_RANK], dilation[MAX_SPATIAL_RANK];
    int64_t pad_before[MAX_SPATIAL_RANK], pad_after[MAX_SPATIAL_RANK];
} Window;

/* Whether each output is made of the one pixel at its own place. */
static inline bool window_is_pointwise(const Window *window) {
    for (int axis = 0; axis < window->rank; axis++)
        if (window->size[axis] != 1 || window->stride[axis] != 1 || window->pad_before[axis] != 0 ||
            window->pad_after[axis] != 0)
            return false;
    return true;
}

typedef enum {
    POOL_MAX,
    POOL_ARG_MAX,        /* int64: the first maximum's row-major position in the spatial axes */
    POOL_AVERAGE,        /* of the elements inside the picture */
    POOL_AVERAGE_PADDED, /* the padding counts as zeros, the overhang does not count */
} PoolKind;

typedef struct {
    PoolKind kind;
    int64_t overhang[MAX_SPATIAL_RANK]; /* further padding after, from ONNX's ceil_mode */
} Pool;

/* y = activation(sum + bias + residual), or activation(sum + bias) + residual. On the CPU each step
 * rounds as the map that it replaces would, so fusing never changes a bit. A GPU may add in another
 * order, round less often, and lose a NaN (docs/cudnn.md). */
typedef struct {
    Fn activation;     /* FN_NONE, or a function of x and `argument` that the Target accepts */
    float argument[2]; /* the function's second and third */
    bool residual_last;
} Epilogue;

typedef enum { SAMPLE_NEAREST, SAMPLE_LINEAR, SAMPLE_CUBIC } Sampling;

/* These follow ONNX's Resize. */
typedef enum {
    COORDINATES_HALF_PIXEL,
    COORDINATES_HALF_PIXEL_SYMMETRIC,
    COORDINATES_PYTORCH_HALF_PIXEL,
    COORDINATES_ALIGN_CORNERS,
    COORDINATES_ASYMMETRIC,
    COORDINATES_TF_HALF_PIXEL_FOR_NN,
    COORDINATES_TF_CROP_AND_RESIZE,
} Coordinates;

typedef enum { NEAREST_HALF_DOWN, NEAREST_HALF_UP, NEAREST_FLOOR, NEAREST_CEIL } NearestMode;

/* An axis whose length stays, whose scale is 0 or 1 and whose crop is whole is left alone. */
typedef struct {
    Sampling sampling;
    Coordinates coordinates;
    NearestMode nearest;
    bool exclude_outside, antialias;
    float cubic_coefficient, outside_value;
    float scale[MAX_RANK];                          /* 0: the ratio of the lengths */
    float crop_start[MAX_RANK], crop_end[MAX_RANK]; /* only for COORDINATES_TF_CROP_AND_RESIZE */
} Resize;

typedef struct {
    Sampling sampling;
    PadMode padding; /* zeros, reflect or edge */
    bool align_corners;
} GridSample;

typedef struct {
    int64_t height, width, sampling_ratio;
    float spatial_scale;
    bool max, half_pixel;
} RoiAlign;

typedef struct {
    float epsilon;
    bool root_mean_square; /* the mean is taken as 0 */
} Normalize;

typedef struct {
    int64_t heads;
    float scale;
    bool zero_masked_rows; /* where the softmax is NaN, as for a row of -infinity, it counts as 0 */
} Attention;

typedef struct {
    int format;     /* the back end's own number; never 0 */
    int64_t groups; /* of the conv that reads it */
    int64_t bytes;
} Packing;

typedef struct {
    int64_t outer, inner;
    int64_t first, count; /* only for Scatter */
} Shard;

/* An initializer. The model owns it. */
typedef struct Parameter {
    const char *name;
    Tensor tensor; /* read-only; when `mapped`, the data may have any alignment */
    bool mapped;   /* the data was left where it lies in the model's bytes */
    bool on_disk;  /* and those are a mapped file, so its pages may be given back after use */
    const struct String *strings; /* of DTYPE_STRING: the characters behind the ids */
} Parameter;

/* What pointers lead to lives as long as the graph's Unit. */
typedef struct {
    /* The only attributes that may hold run-time sizes. */
    Shape shape;
    Dim offset[MAX_RANK];

    DType dtype;
    int axis;
    uint32_t axes;
    Combine combine;
    bool tf32; /* a float32 contraction or attention may round its factors to TensorFloat-32 */
    union {
        const struct SourceNode *source;
        const void *data;
        const Parameter *parameter;
        struct Variable *variable; /* it begins with a Parameter */
        Program program;
        int perm[MAX_RANK];
        int64_t step[MAX_RANK];
        PadMode pad;
        int batch_axes;
        bool arg_last, log_softmax, center_boxes;
        struct {
            bool exclusive, reverse;
        } scan;
        struct {
            Window window;
            int64_t groups;
            union {
                Pool pool;
                Epilogue pointwise_epilogue;
            };
            Epilogue epilogue;
            struct {
                bool transpose_a, transpose_b;
            } matmul;
        };
        Resize resize;
        GridSample grid_sample;
        RoiAlign roi_align;
        Normalize normalize;
        Attention attention;
        struct {
            struct Graph *branch[2];
            const Shape *results; /* the outputs' shapes; the builder fills it in */
            int carried;
        };
        const struct HostFunction *host;
        Packing pack;
        Shard shard;
    };
} Attrs;

/* The inputs of matmul and conv. Both always have four, of which the last two may be absent. */
enum { INPUT_DATA, INPUT_WEIGHT, INPUT_BIAS, INPUT_RESIDUAL, CONTRACTION_INPUTS };

enum { INPUT_POINTWISE_WEIGHT = CONTRACTION_INPUTS, INPUT_POINTWISE_BIAS, CONV_PAIR_INPUTS };

/* The further inputs of integer matmul and conv. The data and the weight are each int8 or uint8,
 * and all else may be absent: a zero point then counts as 0, and a step is skipped. Any input may
 * be computed at run time. For the column (output channel) n:
 *
 *   sum = the sum of (x - data_zero) * (w - weight_zero[n]), to which padding adds nothing
 *   sum += bias[n], if the bias is int32              an int32 result is this, modulo 2^32
 *   v = (float)sum * scale[n]
 *   v += bias[n], if the bias is float32
 *   r = the residual if it is float32, else dequantize(residual, residual_scale, residual_zero)
 *   v = activation(v + r), or activation(v) + r       a float32 result is this
 *   quantize(v, result_scale, result_zero)            an int8 or uint8 result is this
 *
 * Each step rounds as a float32 map would, except in cuDNN. The passes leave out a zero point that
 * is known to be 0, so symmetric int8 has none. */
enum {
    INPUT_SCALE = CONTRACTION_INPUTS, /* float32 [N] */
    INPUT_WEIGHT_ZERO,                /* [N], of the weight's type */
    INPUT_DATA_ZERO,                  /* from here on all have rank 0 */
    INPUT_RESIDUAL_SCALE,             /* float32; there exactly if the residual is bytes */
    INPUT_RESIDUAL_ZERO,
    INPUT_RESULT_SCALE, /* float32; there exactly if the result is bytes */
    INPUT_RESULT_ZERO,
    INTEGER_CONTRACTION_INPUTS
};

static inline bool is_integer_contraction(Op op) {
    return op == OP_INTEGER_MATMUL || op == OP_INTEGER_CONV;
}

/* The host runs its subgraphs, on one device. */
static inline bool is_control(Op op) {
    return op == OP_IF || op == OP_LOOP;
}

/* Whether its INPUT_WEIGHT may be packed. */
static inline bool takes_weight(Op op) {
    return op == OP_MATMUL || op == OP_CONV || op == OP_CONV_TRANSPOSE || op == OP_CONV_PAIR ||
           is_integer_contraction(op);
}

static inline bool may_be_packed(Op op, int input) {
    return input == INPUT_WEIGHT ? takes_weight(op)
                                 : op == OP_CONV_PAIR && input == INPUT_POINTWISE_WEIGHT;
}

/* As in the text form: "conv", "AllReduce". */
const char *op_name(Op op);

#endif
