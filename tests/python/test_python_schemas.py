"""Operators at each version that opsets 6 to 27 have, in each type that onnx.defs allows them, and
on empty tensors and scalars.

The data are small numbers that every type holds. So where ONNX Runtime has no kernel for a type or
a version, its result in float32, or at the nearest version, is the right one.
"""

import functools
import itertools
import os
import re
import warnings
from collections import defaultdict

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest
from built import weft
from conftest import parse_model, run_reference
from onnx import TensorProto, helper
from recipes import RECIPES, Data, N

SWEEPS = bool(os.environ.get("WEFT_SWEEP"))
SAMPLE = 4
TYPES = {
    f"tensor({name.lower()})": helper.tensor_dtype_to_np_dtype(number)
    for name, number in TensorProto.DataType.items()
    if name not in ("UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128", "FLOAT8E8M0")
}
USUAL = [np.dtype(name) for name in ("float32", "int64", "uint8", "int32", "bool")]
TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9}  # of the largest element: four roundings


@functools.cache
def versions():
    """By operator, as pairs of an opset and its schema."""
    found = defaultdict(dict)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain and (not schema.deprecated or schema.name == "GroupNormalization"):
            found[schema.name][max(schema.since_version, 6)] = schema
    return {name: list(schemas.items()) for name, schemas in found.items()}


def fits(recipe, opset, schema):
    names = {*schema.attributes, *(formal.name for formal in schema.inputs)}
    return recipe.since <= opset <= recipe.until and names >= recipe.named.keys()


def operands(recipe, schema):
    """Pairs of a type parameter and what is given for it, or None."""
    count = max(len(schema.inputs), len(recipe.inputs))
    formals = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(count)]
    given = [*recipe.inputs, *(recipe.named.get(f.name) for f in formals[len(recipe.inputs) :])]
    while given and given[-1] is None:
        given.pop()
    return [(formal.type_str, value) for formal, value in zip(formals, given, strict=False)]


def allowed_types(schema, parameter):
    names = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return [TYPES[name] for name in names.get(parameter, [parameter]) if name in TYPES]


def usual_type(schema, parameter):
    allowed = allowed_types(schema, parameter)
    return next((dtype for dtype in USUAL if dtype in allowed), allowed[0])


def is_float(dtype):
    return "float" in dtype.name


def make_array(value, dtype, seed, form):
    if not isinstance(value, Data):
        return np.asarray(value).astype(dtype)
    shape = [{"full": 3, "empty": 0}.get(form) if n == N else n for n in value.shape]
    low, high, step = value.low, value.high, 4 if is_float(dtype) else 1
    if not is_float(dtype):
        limits = np.iinfo(np.uint8) if dtype.kind == "b" else ml_dtypes.iinfo(dtype)
        low, high = max(low, limits.min), min(high, limits.max)
    generator = np.random.default_rng(seed)
    numbers = generator.integers(low * step, high * step + 1, () if form == "scalar" else shape)
    return np.asarray(numbers % 2 if dtype.kind == "b" else numbers / step).astype(dtype)


def build(recipe, opset, schema, arrays):
    """The model and its inputs."""
    given = [value for _, value in operands(recipe, schema)]
    names = ["" if value is None else f"x{i}" for i, value in enumerate(given)]
    feed = {n: arrays[n] for n, value in zip(names, given, strict=True) if isinstance(value, Data)}
    attributes = {
        name: onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in recipe.named.items()
        if name in schema.attributes
    }
    results = [f"y{i}" for i in range(recipe.outputs)]
    graph = helper.make_graph(
        [helper.make_node(recipe.op, names, results, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(arrays[n], n) for n in names if n and n not in feed],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=imports), feed


def in_usual_types(recipe, opset, schema, arrays):
    """A float or an integer is widened to float32, but a quantized type keeps its range."""
    widened = {}
    for i, (parameter, value) in enumerate(operands(recipe, schema)):
        if value is None:
            continue
        array, usual = arrays.get(f"x{i}", np.asarray(value)), usual_type(schema, parameter)
        if is_float(array.dtype) and not is_float(usual) or usual == np.uint8:
            usual = array.dtype
        widened[f"x{i}"] = array.astype(usual)
    return build(recipe, opset, schema, widened)


def expectation(recipe, opset, schema, arrays):
    if recipe.formula:
        result = recipe.formula(*(array.astype(np.float64) for array in arrays.values()))
        return result if isinstance(result, tuple) else [result]
    others = sorted(versions()[recipe.op], key=lambda pair: abs(pair[0] - opset))
    models = (in_usual_types(recipe, *pair, arrays) for pair in others if fits(recipe, *pair))
    for model, feed in models:
        try:
            return list(run_reference(model, feed).values())
        except Exception:
            continue
    model, feed = in_usual_types(recipe, opset, schema, arrays)
    return onnx.reference.ReferenceEvaluator(model).run(None, feed)


def empty_expectation(recipe, opset, schema, arrays, inferred):
    """ONNX Runtime refuses some empty inputs, and crashes on others."""
    shapes = [[dim.dim_value if dim.HasField("dim_value") else -1 for dim in each.shape.dim]
              for each in inferred]  # fmt: skip
    if all(0 in shape and -1 not in shape for shape in shapes):
        return [np.zeros(shape) for shape in shapes]
    return expectation(recipe, opset, schema, arrays)


def assert_agrees(found, expected, coarsest):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    if not is_float(found.dtype):
        if found.dtype.kind in "iu" and is_float(expected.dtype):
            expected = np.trunc(expected.astype(np.float64) * (1 + 1e-6)).astype(np.int64)
        np.testing.assert_array_equal(found, expected.astype(found.dtype))
        return
    expected = expected.astype(found.dtype).astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found.astype(np.float64), expected, 0, coarsest * largest)


def check(recipe, opset, schema, types, form):
    arrays = {
        f"x{i}": make_array(value, types.get(p, usual_type(schema, p)), [opset, i], form)
        for i, (p, value) in enumerate(operands(recipe, schema))
        if value is not None
    }
    model, feed = build(recipe, opset, schema, arrays)
    inferred = [
        each.type.tensor_type for each in onnx.shape_inference.infer_shapes(model).graph.output
    ]
    if form == "empty":
        expected = empty_expectation(recipe, opset, schema, arrays, inferred)
    else:
        expected = expectation(recipe, opset, schema, arrays)
    coarsest = max([1e-5, *(TOLERANCES.get(dtype.name, 0) for dtype in types.values())])
    for devices in ["cpu", "cpu:0,cpu:1"] if SWEEPS else ["cpu"]:
        session = weft.InferenceSession(
            model.SerializeToString(), devices=devices, threads=devices.count("cpu"), verify=True
        )
        for found, wanted, kind in zip(session.run(None, feed), expected, inferred, strict=True):
            if (
                kind.elem_type and recipe.op != "RMSNormalization"
            ):  # inferred against its definition
                assert found.dtype == helper.tensor_dtype_to_np_dtype(kind.elem_type)
            rounds = recipe.rounds and not is_float(found.dtype)
            assert_agrees(found, np.rint(wanted) if rounds else wanted, coarsest)


def variations(recipe):
    """Without WEFT_SWEEP, only the newest version leaves the usual types and shapes, and tries
    one in SAMPLE of the other types."""
    turns = itertools.count(RECIPES.index(recipe))
    fitting = [pair for pair in versions()[recipe.op] if fits(recipe, *pair)]
    assert fitting, recipe
    for opset, schema in fitting:
        yield opset, schema, {}, "full"
        if opset != fitting[-1][0] and not SWEEPS:
            continue
        given = [pair for pair in operands(recipe, schema) if pair[1] is not None]
        for parameter in dict(given):
            for dtype in allowed_types(schema, parameter):
                if dtype == usual_type(schema, parameter) or re.search(recipe.without, dtype.name):
                    continue
                if SWEEPS or next(turns) % SAMPLE == 0:
                    yield opset, schema, {parameter: dtype}, "full"
        if any(isinstance(value, Data) and N in value.shape for _, value in given):
            yield opset, schema, {}, "empty"
        if recipe.scalars:
            yield opset, schema, {}, "scalar"


@pytest.mark.parametrize("op", sorted({recipe.op for recipe in RECIPES}))
def test_every_version_and_type(op):
    failures = []
    for number, recipe in enumerate(recipe for recipe in RECIPES if recipe.op == op):
        for opset, schema, types, form in variations(recipe):
            try:
                with warnings.catch_warnings(action="ignore"):
                    check(recipe, opset, schema, types, form)
            except Exception as error:
                chosen = ", ".join(f"{name} = {dtype}" for name, dtype in types.items())
                message = " ".join(str(error).split())[:300]
                failures.append(f"{op} {number}, opset {opset}, {form}, {chosen}: {message}")
    assert not failures, "\n".join(failures)


def run_node(node, feed):
    model = parse_model(
        f"g () => (y) {{ {node} }}", {"one": np.int64([1]), "axis": np.int64(1)}, 21
    )
    for name, array in feed.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    (found,) = weft.InferenceSession(model, threads=1).run(None, feed)
    return found, onnx.reference.ReferenceEvaluator(model).run(None, feed)[0]


EXACT = ["Add(a, b)", "Max(a, b)", "Less(a, b)", "Equal(a, b)", "Mod(a, b)", "Mul(a, b)"]
EXACT += ["MatMul(a, b)", "ArgMax(a)", "ReduceMin(a, one)", "ReduceSum(a)", "CumSum(a, axis)"]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32, np.uint32])
def test_integers_keep_their_last_bits(dtype):
    a, b = np.iinfo(dtype).max - np.random.default_rng(0).integers(0, 4, (2, 5, 5), dtype)
    for node in EXACT:
        found, expected = run_node(f"y = {node}", {"a": a, "b": b})
        np.testing.assert_array_equal(found, expected.astype(found.dtype), node)


SMOOTH = ["Exp(a)", "Tanh(a)", "Softmax(a)", "MatMul(a, b)", "Conv(a, b)", "ConvTranspose(a, b)"]
SMOOTH += ["ReduceMean(a)", "ReduceLogSumExp(a)", "GlobalAveragePool(a)", "LpNormalization(a)"]
SMOOTH += ["AveragePool<kernel_shape = [2, 2]>(a)", "Det(a)", "Softplus(a)", "Pow(b, a)"]


def test_doubles_keep_their_precision():
    a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 2, 2, 4, 4))
    for node in SMOOTH:
        found, expected = run_node(f"y = {node}", {"a": a, "b": b})
        np.testing.assert_allclose(found, expected, 1e-12, err_msg=node)
