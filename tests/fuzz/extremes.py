"""Small models in which one number is at the edge of its type: extremes.py SEEDS FOLDER.

A fuzzer reaches each of these only by luck, so they are written out one by one.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
import onnx

INTEGERS = (0, -1, 2**31 - 1, 2**32, 2**39, 2**62, 2**63 - 1, -(2**31), -(2**63))
REALS = (0.0, -1.0, 1e-40, 3e9, 3e38, np.inf, np.nan)
MOST_NODES, MOST_ELEMENTS = 2, 8


def ends(count):
    return sorted({0, count - 1}) if count else []


def set_each(values, extremes):
    """Changes a list in place and yields after each change: its first, its last and all items."""
    kept = list(values)
    choices = [[index] for index in ends(len(kept))] + [range(len(kept))] * (len(kept) > 1)
    for extreme in extremes:
        for chosen in choices:
            values[:] = [extreme if i in chosen else value for i, value in enumerate(kept)]
            yield
    values[:] = kept


def change_attribute(attribute):
    for field, extremes in ("i", INTEGERS), ("f", REALS):
        if attribute.HasField(field):
            kept = getattr(attribute, field)
            for extreme in (*extremes, kept):
                setattr(attribute, field, extreme)
                yield
    yield from set_each(attribute.ints, INTEGERS)
    yield from set_each(attribute.floats, REALS)


def change_operand(tensor):
    kinds = onnx.TensorProto
    extremes = {kinds.INT64: INTEGERS, kinds.INT32: INTEGERS, kinds.FLOAT: REALS}
    if tensor.data_type not in extremes or np.prod(tensor.dims) > MOST_ELEMENTS:
        return
    kept = onnx.numpy_helper.to_array(tensor)
    values = kept.ravel().tolist()
    for _ in set_each(values, extremes[tensor.data_type]):
        array = np.array(values).astype(kept.dtype).reshape(kept.shape)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        yield
    tensor.CopyFrom(onnx.numpy_helper.from_array(kept, tensor.name))


def change_lengths(port):
    """An empty axis, and one that broadcasts."""
    for dim in port.type.tensor_type.shape.dim:
        if dim.HasField("dim_value"):
            for length in 0, 1, dim.dim_value:
                dim.dim_value = length
                yield


def variants(model):
    graph = model.graph
    changes = [change_attribute(attribute) for node in graph.node for attribute in node.attribute]
    changes += [*map(change_operand, graph.initializer), *map(change_lengths, graph.input)]
    for change in changes:
        for _ in change:
            yield model.SerializeToString()


def kind_of(model):
    """Models of one kind differ only in numbers and element types."""
    return tuple(
        (node.op_type, *map(bool, node.input), *((a.name, a.s) for a in node.attribute))
        for node in model.graph.node
    )


def one_of_each_kind(models):
    small = (model for model in models if len(model.graph.node) <= MOST_NODES)
    return list({kind_of(model): model for model in small}.values())


def main():
    seeds, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for model in one_of_each_kind(map(onnx.load, sorted(seeds.iterdir()))):
        for variant in variants(model):
            (folder / hashlib.sha1(variant).hexdigest()).write_bytes(variant)


if __name__ == "__main__":
    main()
