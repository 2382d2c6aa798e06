"""What else ONNX Runtime's optimizers and quantizers write, against ONNX Runtime."""

import numpy as np
import pytest
from ml_dtypes import int4, uint4
from one_node import BATCH, Case, Weight, integers, normal, weight


def fused(op, *operands, **options):
    return Case(f"com.microsoft.{op}", *operands, **options)


def tokens():
    return normal(BATCH, 3, 8)


def codes(*shape):
    return Weight(integers(0, 256, *shape, dtype=np.uint8))


def conv(*rest, **options):
    operands = normal(BATCH, 4, 6, 6), weight(8, 4, 3, 3), weight(8), *rest
    return fused("FusedConv", *operands, pads=[1] * 4, **options)


def gemm(activation, **options):
    operands = normal(BATCH, 8), weight(6, 8), weight(6)
    return fused("FusedGemm", *operands, transB=1, alpha=2.0, activation=activation, **options)


def embed(segments=True, mask=None, positions=None, length=3, **options):
    ids = integers(0, 20, BATCH, length), integers(0, 2, BATCH, length) if segments else None
    tables = weight(20, 8), weight(6, 8), weight(2, 8) if segments else None
    operands = *ids, *tables, weight(8), weight(8), mask, positions
    return fused("EmbedLayerNormalization", *operands, **options)


def quantized_embed():
    ids = integers(0, 20, BATCH, 3), integers(0, 2, BATCH, 3)
    tables = codes(20, 8), codes(6, 8), codes(2, 8), codes(8), codes(8)
    scales = [Weight(np.float32(0.01 * n)) for n in range(1, 6)]
    zeros = [Weight(np.uint8(100 + 7 * n)) for n in range(5)]
    operands = *ids, *tables, integers(0, 2, BATCH, 3), *scales, *zeros
    return fused("QEmbedLayerNormalization", *operands, outputs="11")


def n_bits(*rest, bits=4, depth=40, **options):
    """Three blocks of 16, of which the last need not be full."""
    operands = normal(BATCH, 2, depth), codes(6, 3, 2 * bits), weight(6, 3), *rest
    return fused("MatMulNBits", *operands, K=depth, N=6, bits=bits, block_size=16, **options)


def bnb4(kind):
    operands = normal(BATCH, 24), codes(84), weight(11)
    return fused("MatMulBnb4", *operands, K=24, N=7, block_size=16, quant_type=kind)


def gather(table, scales, zeros=None, reach=6, **options):
    indices = integers(-reach, reach, BATCH, 2)
    return fused("GatherBlockQuantized", table, indices, scales, zeros, block_size=16, **options)


def nibbles(dtype, *shape):
    return Weight(integers(0, 16, *shape, dtype=np.uint8).astype(dtype))


CASES = {
    "gelu": fused("Gelu", tokens()),
    "bias_gelu": fused("BiasGelu", tokens(), weight(8)),
    "fast_gelu": fused("FastGelu", tokens(), weight(8)),
    "quick_gelu": fused("QuickGelu", tokens()),
    "conv_residual": conv(normal(BATCH, 8, 6, 6), activation="Relu"),
    "conv_clip": conv(activation="Clip", activation_params=[-0.5, 1.5]),
    "conv_hard_sigmoid": conv(activation="HardSigmoid", activation_params=[0.1, 0.4]),
    "conv_leaky": conv(activation="LeakyRelu", activation_params=[0.1], strides=[2, 2]),
    "gemm_tanh": gemm("Tanh"),
    "gemm_selu": gemm("Selu", activation_alpha=1.5, activation_gamma=1.2),
    "gemm_softplus": gemm("ParametricSoftplus", activation_alpha=1.5, activation_beta=0.7),
    "matmul": fused("FusedMatMul", tokens(), normal(BATCH, 4, 3), transA=1, transB=1, alpha=0.5),
    "matmul_batch": fused(
        "FusedMatMul", *normal(2, 3, BATCH, 2, 8), transBatchA=1, transBatchB=1, transB=1
    ),
    "skip": fused("SkipLayerNormalization", tokens(), normal(3, 8), weight(8), epsilon=0.1),
    "skip_sum": fused(
        "SkipLayerNormalization", tokens(), tokens(), *map(weight, [8] * 3), outputs="1001"
    ),
    "skip_statistics": fused(
        "SkipLayerNormalization", tokens(), tokens(), weight(8), outputs="111"
    ),
    "skip_simplified": fused(
        "SkipSimplifiedLayerNormalization", tokens(), tokens(), weight(8), weight(8), outputs="1001"
    ),
    "simplified": Case("SimplifiedLayerNormalization", tokens(), weight(8), outputs="11"),
    "embed": embed(mask=integers(0, 2, BATCH, 3), outputs="111"),
    "embed_positions": embed(False, None, integers(0, 6, BATCH, 3), outputs="11", epsilon=0.1),
    "embed_common_positions": embed(False, None, Weight(integers(0, 6, 1, 3)), outputs="11"),
    "embed_quantized": quantized_embed(),
    "4_bits": n_bits(),
    "4_bits_zeros_bias": n_bits(codes(6, 2), None, weight(6)),
    "4_bits_real_zeros": n_bits(weight(6, 3)),
    # Beside g_idx, ONNX Runtime ignores packed zero points.
    "4_bits_reordered": n_bits(None, Weight(integers(0, 3, 48)), depth=48),
    "8_bits": n_bits(codes(6, 3), bits=8),
    "2_bits": n_bits(bits=2),
    "fp4": bnb4(0),
    "nf4": bnb4(1),
    "gather_bytes": gather(codes(6, 24), weight(6, 3), codes(6, 2)),
    "gather_8_bits": gather(codes(6, 40), weight(6, 3), bits=8),
    "gather_int4": gather(nibbles(int4, 6, 40), weight(6, 3), reach=9),
    "gather_columns": gather(
        nibbles(uint4, 32, 6), weight(2, 6), nibbles(uint4, 2, 6), gather_axis=1, quantize_axis=0
    ),
    "gather_across_blocks": gather(nibbles(int4, 40, 6), weight(3, 6), reach=40, quantize_axis=0),
}


@pytest.mark.parametrize("name", CASES)
def test_against_onnx_runtime(name):
    CASES[name].check()


REFUSED = {
    'there is no activation "Wobble"': conv(activation="Wobble"),
    "expected 2 activation_params, found 0": conv(activation="Clip"),
    "the input has 7 tokens, and the model embeds 6 positions": embed(length=7),
    "does not support weight_prepacked=1": n_bits(weight_prepacked=1),
    "supports 2, 4 or 8 bits, found 3": n_bits(bits=3),
    "expected zero_points to have 6 by 2 elements, found [6,3]": n_bits(codes(6, 3)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_other_forms_are_refused_by_name(message):
    assert message in REFUSED[message].refusal()
