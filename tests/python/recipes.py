"""Calls of ONNX's operators, which test_python_schemas.py fits to each version and type.

A named operand becomes an attribute or an input, whichever the version has. A version that has
neither is passed over. `x(...)` is an input of the model, and all else is a constant.
"""

import operator
from dataclasses import dataclass, field, fields

import numpy as np

N = "N"  # an axis that is also tried with the length 0


@dataclass(frozen=True)
class Data:
    shape: tuple
    low: float
    high: float


def x(*shape, low=-3, high=3):
    return Data(shape, low, high)


def positive(*shape):
    return x(*shape, low=1)


@dataclass(frozen=True, eq=False)
class Recipe:
    op: str
    inputs: tuple
    named: dict = field(default_factory=dict)
    outputs: int = 1
    scalars: bool = False  # the data may also have no axes
    since: int = 1
    until: int = 99
    formula: object = None  # in NumPy, for what ONNX Runtime lacks or gets wrong
    rounds: bool = False  # an integer result is the nearest, where most are truncated
    without: str = "$^"  # a pattern of the types that it leaves out


RECIPES = []


def add(ops, *inputs, **named):
    settings = {each.name: named.pop(each.name) for each in fields(Recipe) if each.name in named}
    RECIPES.extend(Recipe(op, inputs, named, **settings) for op in ops.split())


# ONNX Runtime cannot say what these should give; test_python_narrow.py has them.
NARROW = "float[48]|int[24]$"


# ---- Elementwise ----

add(
    "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor HardSwish Identity IsNaN IsInf Mish Neg Not Relu "
    "Round Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh BitwiseNot Celu Elu Gelu HardSigmoid "
    "LeakyRelu Selu Shrink Swish ThresholdedRelu Clip Shape Size",
    x(N, 5),
    scalars=True,
)
add("Acosh Log Reciprocal Sqrt", positive(N, 5), scalars=True)
add("Acos Asin Atanh", x(N, 5, low=-0.75, high=0.75), scalars=True)
add("Celu Elu LeakyRelu Swish ThresholdedRelu", x(N, 5), alpha=0.5)
add("HardSigmoid", x(N, 5), alpha=0.5, beta=0.25)
add("Selu", x(N, 5), alpha=0.5, gamma=2.0)
add("Shrink", x(N, 5), bias=1.0, lambd=1.5)
add("Gelu", x(N, 5), approximate="tanh")
add("IsInf", x(N, 5), detect_negative=0, detect_positive=1)
add("Clip", x(N, 5), min=1.0, max=2.0, scalars=True)
add("Clip", x(N, 5), max=1.0)
add("Dropout", x(N, 5), ratio=0.25, since=7, scalars=True)
add("Dropout", x(N, 5), ratio=0.25, is_test=1, formula=lambda a: a)
add("Dropout", x(N, 5), outputs=2, seed=1)

BINARY = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Equal": operator.eq,
    "Less": operator.lt,
    "Greater": operator.gt,
}
for name, function in BINARY.items():
    first = positive if name == "Pow" else x
    add(name, first(N, 3, 4), positive(3, 1), since=7, scalars=True)
    add(name, first(N, 3, 4), positive(4), broadcast=1, formula=function, scalars=True)
    along_1 = lambda a, b, function=function: function(a, b[:, None])  # noqa: E731
    add(name, first(N, 3, 3), positive(3), broadcast=1, axis=1, formula=along_1)
add("LessOrEqual GreaterOrEqual", x(N, 3, 4), x(3, 1), scalars=True)
add("BitwiseAnd BitwiseOr BitwiseXor", x(N, 3, 4), x(3, 1), scalars=True)
add("BitShift", x(N, 4), x(4), direction="LEFT", scalars=True)
add("BitShift", x(N, 4), x(4), direction="RIGHT")
add("Mod", x(N, 4), positive(4), fmod=1, scalars=True)
add("Max Min Sum Mean", x(N, 4), x(N, 4), x(N, 4), scalars=True)
add("Max Min Sum Mean", x(N, 3, 4), x(3, 1), x(4), since=8)
add("PRelu", x(N, 3, 4), x(3, 1), since=7, scalars=True)
add("PRelu", x(N, 3, 3), x(3), until=6, formula=lambda a, b: np.where(a < 0, a * b[:, None], a))
add("Where", x(N, 4), x(4), x(N, 1), scalars=True)
add("Cast", x(N, 4), to=11, scalars=True)
add("CastLike", x(N, 4, low=0), x(1), scalars=True, without=NARROW)

# ---- Movement and indexing ----

add("Concat", x(N, 2), x(N, 3), x(N, 0), axis=1)
add("Concat", x(N, 2), x(3, 2), axis=-2, since=11)
add("Expand", x(N, 1), shape=[3, 1, 4], scalars=True)
add("Flatten", x(N, 2, 3), axis=2)
add("Flatten", x(N, 2, 3), axis=0, scalars=True)
add("Reshape", x(N, 6), shape=[0, 3, 2])
add("Reshape", x(N, 6), shape=[-1], scalars=True)
add("Reshape", x(0, 6), shape=[3, 0], allowzero=1)
add("Shape", x(N, 2, 3), start=1, end=-1)
add("Squeeze", x(N, 1, 3, 1), axes=[1])
add("Squeeze", x(N, 1, 3, 1), scalars=True)
add("Unsqueeze", x(N, 3), axes=[0], scalars=True)
add("Unsqueeze", x(N, 3), axes=[-1, 1], since=11)
add("Transpose", x(N, 3, 4), scalars=True)
add("Transpose", x(N, 3, 4), perm=[1, 2, 0])
add("Slice", x(N, 5, 4), starts=[1, -3], ends=[99, -1], axes=[1, 2])
add("Slice", x(N, 5), starts=[-1, 4], ends=[-99, 0], axes=[0, 1], steps=[-1, -2])
add("Split", x(N, 5), outputs=2, axis=1, split=[2, 3])
add("Split", x(N, 6), outputs=3, axis=1, until=17)
add("Split", x(N, 5), outputs=2, axis=1, num_outputs=2)
add("Tile", x(N, 3), repeats=[2, 3])
add("Pad", x(N, 3), pads=[0, 1, 0, 2], value=2.0)
add("Pad", x(N, 3), pads=[1, 1, 0, 2], constant_value=1)
add("Pad", x(N, 4), pads=[0, 1, 0, 2], mode="reflect")
add("Pad", x(N, 4), pads=[1, 2], mode="edge", axes=[-1])
add("Pad", x(N, 4), pads=[0, 1, 0, 2], mode="wrap", since=19)
add("CenterCropPad", x(N, 5, 2), shape=[3, 5], axes=[1, 2])
add("DepthToSpace", x(N, 8, 2, 3), blocksize=2)
add("DepthToSpace", x(N, 8, 2, 3), blocksize=2, mode="CRD")
add("SpaceToDepth", x(N, 2, 4, 6), blocksize=2)
add("Trilu", x(N, 3, 4), k=1, upper=0)
add("EyeLike", x(N, 4), k=1)
add("EyeLike", x(N, 4), dtype=7)
add("Gather", x(N, 4, 2), indices=[[3, 0], [1, 1]], axis=1)
add("Gather", x(3, 2), x(N, 2, low=0, high=2))
add("Gather", x(N, 4), indices=-1, axis=1, since=11)
add("GatherElements", x(N, 4), x(N, 2), axis=1)
add("GatherND", x(4, 4, 2), x(N, 2))
add("GatherND", x(N, 4, 2), x(N, 3, 1), batch_dims=1)
add("Scatter ScatterElements", x(N, 4), x(N, 1, low=0), x(N, 1), axis=1)
add("ScatterND", x(3, 2), [[2], [0]], x(2, 2))
for reduction, since in {"add": 16, "mul": 16, "max": 18, "min": 18}.items():
    add("ScatterElements", x(N, 4), x(N, 3), x(N, 3), axis=1, reduction=reduction, since=since)
    add("ScatterND", x(4, 2), x(N, 1), x(N, 2), reduction=reduction, since=since)
add("TensorScatter", x(N, 5, 2), x(N, 2, 2), x(N, low=0), axis=1)
add("TensorScatter", x(N, 4, 2), x(N, 2, 2), x(N, low=0), mode="circular")
add("OneHot", x(N, 2, low=0), 4, [0, 1], axis=0)
add("OneHot", x(low=0), 4, [0, 1], formula=lambda index, depth, _: np.arange(depth) == int(index))
add("OneHot", x(N, 2), 4, [0, 1], since=11)
add("ReverseSequence", x(N, 3, 2), positive(N), batch_axis=0, time_axis=1)
add("Compress", x(N, 4), x(3), axis=1)
add("Compress", x(N, 4), [False])
add("NonZero", x(N, 4, low=0, high=1))
add("Unique", x(N, 4), outputs=4)
add("Unique", x(5, 2, low=0, high=1), outputs=4, axis=0, sorted=0)
add("Range", 1, 8, 3)
add("Range", 5, 5, 1)
add("ConstantOfShape", [2, 0, 3])
add("ConstantOfShape", np.int64([]), value=np.int32([7]))
add("Constant", value=np.float32([[1, 2]]))
for name, value in {"int": 3, "ints": [3, 4], "float": 0.5, "floats": [0.5, 1.5]}.items():
    add("Constant", **{f"value_{name}": value})

# ---- Along axes ----

SUMS = "ReduceL1 ReduceL2 ReduceMax ReduceMin ReduceProd ReduceSum ReduceSumSquare"
add(SUMS + " ReduceMean ReduceLogSumExp", x(N, 2, 2), axes=[1], keepdims=0)
add(SUMS, x(N, 2), scalars=True)
add("ReduceMean ReduceLogSumExp", x(2, 2), scalars=True)
add(SUMS + " ReduceMean ReduceLogSumExp", x(N, 2), noop_with_empty_axes=1)
add("ReduceLogSum", positive(N, 2, 3), axes=[1, 2], keepdims=0)
add("ReduceLogSum", positive(N, 2), noop_with_empty_axes=1, scalars=True)
add("ArgMax ArgMin", x(N, 5), axis=1, keepdims=0)
add("ArgMax ArgMin", x(N, 9), axis=-1, select_last_index=1)
add("CumSum CumProd", x(N, 3), axis=0)
add("CumSum CumProd", x(N, 3), axis=1, exclusive=1, reverse=1)
add("TopK", x(N, 5), outputs=2, k=2, axis=1)
add("TopK", x(N, 5), outputs=2, K=[2])
add("TopK", x(N, 5), outputs=2, K=[3], largest=0, sorted=1)
add("Softmax LogSoftmax Hardmax", x(N, 3, 4))
add("Softmax LogSoftmax Hardmax", x(N, 3, 4), axis=0)
add("Softmax LogSoftmax Hardmax", x(N, 3, 4), axis=-2, since=11)

# ---- Normalizations and losses ----


def batch_norm(data, scale, bias, mean, variance):
    shape = mean.shape + (1,) * (data.ndim - 1 - mean.ndim)
    scale, bias, mean, variance = (each.reshape(shape) for each in (scale, bias, mean, variance))
    return (data - mean) / np.sqrt(variance + 1e-5) * scale + bias


def batch_norm_in_training(data, scale, bias, mean, variance):
    now = data.mean((0, 2)), data.var((0, 2))
    running = (0.5 * past + 0.5 * new for past, new in zip((mean, variance), now, strict=True))
    return batch_norm(data, scale, bias, *now), *running, *now


CHANNELS = x(3), x(3), x(3), positive(3)
PLACES = x(3, 4), x(3, 4), x(3, 4), positive(3, 4)
TRAINS = {"outputs": 5, "momentum": 0.5, "until": 13, "formula": batch_norm_in_training}
add("BatchNormalization", x(N, 3, 4), *CHANNELS, epsilon=0.5, since=7)
add("BatchNormalization", x(N, 3), *CHANNELS, since=7)
add("BatchNormalization", x(N), x(1), x(1), x(1), positive(1), since=9, formula=batch_norm)
add("BatchNormalization", x(N, 3, 4), *CHANNELS, is_test=1, formula=batch_norm)
add("BatchNormalization", x(N, 3, 4), *PLACES, spatial=0, since=7)
add("BatchNormalization", x(2, 3, 4), *CHANNELS, **TRAINS)
add("BatchNormalization", x(2, 3, 4), *CHANNELS, outputs=3, training_mode=1, momentum=0.5)
add("InstanceNormalization", x(N, 3, 4), x(3), x(3), epsilon=0.5)
add("GroupNormalization", x(2, 4, 3), x(2), x(2), num_groups=2, epsilon=0.5, until=20)
add("GroupNormalization", x(2, 4, 3), x(4), x(4), num_groups=2, epsilon=0.5, stash_type=1)
add("GroupNormalization", x(0, 4, 3), x(4), x(4), num_groups=4, formula=lambda a, *_: a)
add("LayerNormalization", x(N, 2, 3), x(2, 3), x(3), outputs=3, axis=1, epsilon=0.5, stash_type=1)
add("RMSNormalization", x(N, 2, 3), x(2, 3), axis=1, epsilon=0.5, stash_type=1)
add("LpNormalization", x(N, 3, 4), axis=1, p=1)
add("LpNormalization", x(N, 3, 4))
add("MeanVarianceNormalization", x(N, 3, 8), axes=[2])
add("MeanVarianceNormalization", x(2, 3, 2, 2))
add("LRN", x(N, 5, 2, 2), size=3, alpha=0.5, beta=0.5, bias=2.0)
LOSSES = "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
add(LOSSES, x(N, 4, 3), x(N, 3, low=0), positive(4), reduction="none", ignore_index=1)
add(LOSSES, x(3, 4), x(3, low=0))

# ---- Products, windows and sampling ----

add("MatMul", x(N, 2, 3), x(3, 4))
add("MatMul", x(2, N), x(N, 3))
add("MatMul", x(3), x(3))
add("Gemm", x(N, 3), x(3, 4), x(4), alpha=2.0, beta=3.0, since=7)
add("Gemm", x(N, 3), x(4, N), transA=1, transB=1, since=11)
add("Gemm", x(N, 3), x(3, 4), x(4), alpha=0.5, beta=1.5, since=9)
add("Gemm", x(N, 3), x(3, 4), x(4), broadcast=1, formula=lambda a, b, c: a @ b + c)
add("Einsum", x(N, 2, 3), x(3, 4), equation="bij,jk->bki")
add("Einsum", x(), x(), equation=",->")
WINDOW = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "strides": [2, 1]}
SAME = {"kernel_shape": [2, 3], "auto_pad": "SAME_LOWER", "strides": [2, 2]}
PICTURE = x(N, 4, 5, 6)
add("Conv", PICTURE, x(4, 2, 2, 3), x(4), group=2, dilations=[1, 2], **WINDOW)
add("Conv", PICTURE, x(3, 4, 2, 3), **SAME)
add("ConvTranspose", PICTURE, x(4, 2, 2, 3), x(4), group=2, dilations=[1, 2], **WINDOW)
add("ConvTranspose", PICTURE, x(4, 2, 2, 3), **SAME)
add("ConvTranspose", PICTURE, x(4, 2, 2, 3), strides=[2, 2], output_padding=[1, 0])
add("ConvTranspose", PICTURE, x(4, 2, 3, 3), strides=[2, 2], output_shape=[10, 12])
add("MaxPool AveragePool LpPool", PICTURE, **WINDOW)
add("MaxPool AveragePool LpPool", PICTURE, **SAME)
add("MaxPool AveragePool LpPool", PICTURE, ceil_mode=1, dilations=[2, 1], **WINDOW)
add("AveragePool", PICTURE, count_include_pad=1, **WINDOW)
add("MaxPool", PICTURE, outputs=2, storage_order=1, **WINDOW)
add("LpPool", PICTURE, p=1, **WINDOW)
add("MaxUnpool", x(1, 1, 2), [[[1, 2]]], kernel_shape=[2], strides=[2], pads=[0, 0])
add("GlobalAveragePool GlobalMaxPool GlobalLpPool", PICTURE)
add("GlobalLpPool", PICTURE, p=1)
add("Col2Im", x(N, 4, 6), [3, 3], [2, 2], pads=[1, 0, 0, 0], strides=[1, 1], dilations=[1, 1])
for mode in "nearest", "linear":
    # No number lies between two bools.
    blend = {"mode": mode, "rounds": True, **({"without": "bool"} if mode == "linear" else {})}
    add("Upsample", PICTURE, **blend, scales=[1.0, 1.0, 2.0, 2.0])
    add("Resize", PICTURE, **blend, scales=[1.0, 1.0, 0.5, 2.0], until=10)
    add("Resize", PICTURE, **blend, roi=np.float32([]), scales=[1.0, 1.0, 0.5, 2.0])
add("Upsample", PICTURE, height_scale=2.0, width_scale=3.0,
    formula=lambda a: a.repeat(2, 2).repeat(3, 3))  # fmt: skip
add("Resize", PICTURE, sizes=[3, 9], axes=[2, 3], nearest_mode="ceil")
add("GridSample", PICTURE, x(N, 2, 3, 2, low=-1, high=1), align_corners=1, padding_mode="border")
add("GridSample", PICTURE, x(N, 2, 3, 2, low=-1, high=1), align_corners=1, mode="nearest")
add("AffineGrid", x(2, 2, 3), [2, 1, 3, 5], align_corners=1)
REGIONS = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
add("RoiAlign", x(2, 3, 5, 6), [[0, 1, 8, 6], [2, 2, 5, 9]], [1, 0], mode="avg", **REGIONS)
add("RoiAlign", x(2, 3, 5, 6), positive(N, 4), x(N, low=0, high=1),
    coordinate_transformation_mode="output_half_pixel")  # fmt: skip
add("NonMaxSuppression", positive(N, 5, 4), x(N, 2, 5), [3], [0.25], [-1.0], center_point_box=1)

add("MaxRoiPool", x(2, 3, 5, 6), [[1, 0, 1, 8, 6]], pooled_shape=[2, 2], spatial_scale=0.5)
add("Det", x(N, 3, 3))

# ---- Sequences of steps ----


def small(*shape):
    return x(*shape, low=-0.5, high=0.5)


for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
    layer = small(1, 2 * gates, 3), small(1, 2 * gates, 2), small(1, 4 * gates)
    add(name, x(4, N, 3), *layer, outputs=2, hidden_size=2, direction="reverse", clip=2.0)
add("Attention", x(N, 2, 3, 4), small(N, 1, 5, 4), x(N, 1, 5, 4), is_causal=1, scale=0.25)
add("RotaryEmbedding", x(N, 3, 8), small(4, 2), small(4, 2), x(N, 3, low=0), num_heads=2)
add("DFT", x(N, 4, 1), onesided=1, axis=1)
add("STFT", x(N, 8, 1), 2, positive(4), onesided=1)
add("HannWindow HammingWindow BlackmanWindow", 6, periodic=0, output_datatype=11)

# ---- Quantization ----

add("QuantizeLinear", x(N, 4), 2, 1, scalars=True, without="float[48]")
add("QuantizeLinear", x(N, 3), [2, 1, 4], [1, 0, 1], axis=1, without="float[48]")
add("DequantizeLinear", x(N, 4), 2, scalars=True)
add("DequantizeLinear", x(N, 3), [2, 1, 4], axis=1)
add("DequantizeLinear", x(3, 2), [[2, 1], [4, 8]], axis=0, block_size=2)
add("DynamicQuantizeLinear", x(2, 4), outputs=3, scalars=True)
add("MatMulInteger", x(N, 3), x(3, 4), 1, 2)
add("ConvInteger", PICTURE, x(4, 2, 2, 3), 1, 2, group=2, dilations=[1, 2], **WINDOW)
add("QLinearMatMul", x(N, 3), 1, 0, x(3, 4), 2, 0, 1, 0, without=NARROW)
add("QLinearConv", PICTURE, 1, 1, x(2, 4, 2, 3), 1, 0, 1, 3, x(2), **WINDOW)
