"""Models that hand their inputs back, to show what the command made of its input files."""

import numpy as np
from conftest import load_arrays, model_file, weft
from onnx import helper

SUFFIX = "_out"


def echo_model(ports):
    """`ports` maps each input's name to its type and shape."""
    nodes, inputs, outputs = [], [], []
    for name, (dtype, shape) in ports.items():
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        nodes.append(helper.make_node("Identity", [name], [name + SUFFIX]))
        inputs.append(helper.make_tensor_value_info(name, element, shape))
        outputs.append(helper.make_tensor_value_info(name + SUFFIX, element, shape))
    graph = helper.make_graph(nodes, "echo", inputs, outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def model_for(arrays):
    return echo_model({name: (array.dtype, array.shape) for name, array in arrays.items()})


def echo(folder, model, *arguments):
    """Runs the model in `folder`, and returns its outputs under the names of its inputs."""
    weft("run", model_file(model, folder), *arguments, "-o", "out.npz", cwd=folder)
    outputs = load_arrays(folder / "out.npz")
    return {name.removesuffix(SUFFIX): array for name, array in outputs.items()}
