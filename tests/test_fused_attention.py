"""The attention operators of the domain com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest
from conftest import assert_close
from one_node import BATCH, Case, Weight, integers, normal, weight
from onnx import TensorProto

ENDS, STARTS = np.int32([6, 3, 1, 4, 6]), np.int32([0, 1, 0, 3, 2])


def padding(*shape):
    """The second sample has no key at all."""
    mask = integers(0, 2, BATCH, *shape)
    mask[..., 0], mask[1] = 1, 0
    return mask


def attention(*rest, tokens=6, columns=48, **options):
    operands = normal(BATCH, tokens, 12), weight(12, columns), weight(columns), *rest
    return Case("com.microsoft.Attention", *operands, num_heads=2, **options)


def quantized_attention(mask=None, past=None, *, each=(), dtype=np.int8, **options):
    """The weights have 7 bits, because ONNX Runtime's sums may saturate with 8."""
    zero = 0 if dtype == np.int8 else 64
    operands = (
        integers(0, 256, BATCH, 6, 12, dtype=np.uint8),
        Weight(integers(zero - 64, zero + 64, 12, 48, dtype=dtype)),
        weight(48),
        np.float32(0.01),
        Weight(np.float32(np.abs(normal(*each)) / 100 + 0.005)),
        mask,
        np.uint8(120),
        Weight(np.full(each, zero, dtype)),
        past,
    )
    return Case("com.microsoft.QAttention", *operands, num_heads=2, **options)


def multi_head(*rest, tokens=6, keys=6, **options):
    parts = normal(BATCH, tokens, 16), normal(BATCH, keys, 16), normal(BATCH, keys, 16)
    return Case("com.microsoft.MultiHeadAttention", *parts, *rest, num_heads=2, **options)


def cache(length, samples=BATCH):
    return normal(samples, 2, length, 16), normal(samples, 2, length, 16)


def group_query(tokens, held, lengths, *rest, packed=False, dtype=np.float32, **options):
    parts = [normal(BATCH, tokens, width) for width in (64, 32, 32)]
    parts = [np.concatenate(parts, axis=2), None, None] if packed else parts
    parts += [None, None] if held is None else cache(held)
    parts = [part if part is None else part.astype(dtype) for part in parts]
    counts = np.int32(lengths) - 1, np.int32(max(lengths))
    options |= {"num_heads": 4, "kv_num_heads": 2, "outputs": "111"}
    return Case("com.microsoft.GroupQueryAttention", *parts, *counts, *rest, **options)


def angles(pairs):
    turns = normal(12, pairs)
    return Weight(np.cos(turns)), Weight(np.sin(turns))


def rotary(x, positions, pairs, **options):
    return Case("com.microsoft.RotaryEmbedding", x, positions, *angles(pairs), **options)


def position_ids(tokens):
    return integers(0, 7, BATCH, tokens, dtype=np.int64)


NONE3, NONE4 = [None] * 3, [None] * 4
WEAK = {"mask_filter_value": -2.0}  # so that it shows where the filter is applied, and how often

CASES = {
    "attention": attention(),
    "attention_ends": attention(ENDS, scale=0.3),
    "attention_ends_and_starts": attention(np.concatenate([ENDS, STARTS]), **WEAK),
    "attention_padding": attention(padding(6), **WEAK),
    "attention_no_keys": attention(padding(6), mask_filter_value=-3.4028234e38, unidirectional=1),
    "attention_mask_for_each_query": attention(padding(6, 6), **WEAK),
    "attention_widths": attention(qkv_hidden_sizes=[12, 12, 24]),
    "attention_bias": attention(ENDS, None, normal(1, 2, 6, 6)),
    "attention_prompt": attention(None, normal(2, BATCH, 2, 0, 8), outputs="11", unidirectional=1),
    "attention_past": attention(
        padding(9), normal(2, BATCH, 2, 3, 8), outputs="11", unidirectional=1, **WEAK
    ),
    "attention_step": attention(None, normal(2, BATCH, 2, 3, 8), tokens=1, outputs="11"),
    "quantized": quantized_attention(ENDS),
    "quantized_columns": quantized_attention(each=(48,), dtype=np.uint8),
    "quantized_past": quantized_attention(
        None, normal(2, BATCH, 2, 3, 8), outputs="11", unidirectional=1
    ),
    "multi_head_cross": multi_head(weight(48), padding(7), keys=7, **WEAK),
    "multi_head_ends": multi_head(None, ENDS, normal(BATCH, 1, 6, 6)),
    "multi_head_causal": multi_head(None, padding(6, 6), unidirectional=1, outputs="111", **WEAK),
    "multi_head_past": multi_head(
        weight(48), None, None, *normal(2, BATCH, 2, 3, 8), unidirectional=1, outputs="111"
    ),
    "multi_head_cached_cross": Case(
        "com.microsoft.MultiHeadAttention", normal(BATCH, 1, 32), *cache(7), weight(96), num_heads=2
    ),
    "group_prompt": group_query(6, None, [6] * BATCH),
    "group_padded_prompt": group_query(6, 0, ENDS, *angles(8), do_rotary=1, packed=True),
    "group_step": group_query(1, 6, ENDS + 1, *angles(8), do_rotary=1, rotary_interleaved=1),
    "group_long_buffer": group_query(1, 9, ENDS, scale=0.2, softcap=1.5),
    "group_window": group_query(6, 9, [6] * BATCH, local_window_size=3),
    "group_window_step": group_query(1, 6, ENDS + 1, local_window_size=3),
    "group_both_ways": group_query(6, 0, [6] * BATCH, causal=0),
    "group_positions": group_query(1, 6, ENDS + 1, *angles(8), position_ids(1), do_rotary=1),
    "group_prompt_positions": group_query(6, 0, ENDS, *angles(8), position_ids(6), do_rotary=1),
    "group_bias": group_query(1, 9, ENDS, *NONE3, normal(BATCH, 4, 1, 6)),
    "group_smooth": group_query(1, 6, ENDS + 1, smooth_softmax=1),
    "group_sinks": group_query(6, 0, [6] * BATCH, *NONE4, weight(4)),
    "rotary": rotary(normal(BATCH, 6, 24), position_ids(6), 4),
    "rotary_offset": rotary(normal(BATCH, 2, 6, 8), np.int64([3]), 4, interleaved=1),
    "rotary_part": rotary(
        normal(BATCH, 6, 24), position_ids(6), 2, num_heads=3, rotary_embedding_dim=4
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_onnx_runtime(name):
    CASES[name].check()


def test_scores_as_an_output():
    case = multi_head(None, ENDS, normal(1, 2, 6, 6), outputs="1111", **WEAK)
    case.model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    case.check()


def test_half_precision():
    group_query(1, 6, ENDS + 1, dtype=np.float16).check(2e-3)


@pytest.mark.parametrize("together", [2, 3])
def test_packed_parts_are_like_separate_ones(together):
    """ONNX Runtime takes these forms only on a GPU."""
    separate = multi_head()
    parts = list(separate.inputs.values())
    packed = np.stack([part.reshape(BATCH, 6, 2, 8) for part in parts[-together:]], axis=3)
    case = Case("com.microsoft.MultiHeadAttention", *parts[:-together], packed, num_heads=2)
    assert_close(case.run(), separate.reference(), 1e-5)


REFUSED = {
    "does not support do_rotary=1": attention(do_rotary=1),
    "does not support past_present_share_buffer=1": attention(past_present_share_buffer=1),
    'does not support the attribute "window"': attention(window=2),
    "does not support a mask of rank 4": attention(padding(1, 6, 6)),
    "expected the mask to be [5,6], found [5,7]": attention(padding(7)),
    "cannot divide the 50 columns": attention(columns=50),
    "does not support the input past_sequence_length": multi_head(*[None] * 5, np.int32(3)),
    "one new key for each query": multi_head(keys=7, unidirectional=1),
    "does not support the input k_scale": group_query(1, 6, ENDS, *[None] * 5, weight(1)),
    "does not support sliding_window_cache=1": group_query(1, 6, ENDS, sliding_window_cache=1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_other_forms_are_refused_by_name(message):
    assert message in REFUSED[message].refusal()
