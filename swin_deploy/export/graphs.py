"""Reading and editing a traced graph by the names of its steps."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from swin_deploy.errors import RewriteError

OPSET = 20
gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.ERROR


def scope_of(node: gs.Node) -> list[str]:
    """The modules that a node was traced in: its part, its step, and so on."""
    return node.name.split("/")[1:-1]


def tidy(graph: gs.Graph) -> gs.Graph:
    return graph.cleanup().toposort()


def data_tensors(graph: gs.Graph) -> set[str]:
    """The tensors that depend on the input's values, and not just on its shape. The graph must be sorted."""
    names = {tensor.name for tensor in graph.inputs}
    for node in graph.nodes:
        if node.op != "Shape" and any(tensor.name in names for tensor in node.inputs):
            names.update(tensor.name for tensor in node.outputs)
    return names


class Steps:
    """Where each step's tokens enter and leave, as the graph stands now."""

    def __init__(self, graph: gs.Graph) -> None:
        self._data = data_tensors(graph)
        self._nodes: dict[str, list[gs.Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.outputs[0].name in self._data:
                for path in itertools.accumulate(scope_of(node), "{}/{}".format):
                    self._nodes[path].append(node)

    def __contains__(self, path: str) -> bool:
        return path in self._nodes

    def nodes(self, path: str) -> list[gs.Node]:
        if path not in self:
            raise RewriteError(f"The graph has no nodes for {path}.")
        return self._nodes[path]

    def input(self, path: str) -> gs.Variable:
        return next(tensor for tensor in self.nodes(path)[0].inputs if tensor.name in self._data)

    def output(self, path: str) -> gs.Variable:
        return self.nodes(path)[-1].outputs[0]


class Builder:
    """Adds nodes, named as though they had been traced in `scope`."""

    def __init__(self, graph: gs.Graph, scope: str) -> None:
        self.graph, self.scope = graph, scope

    @functools.cached_property
    def _taken(self) -> set[str]:
        return {node.name for node in self.graph.nodes}

    def __call__(self, op: str, *inputs: Any, domain: str | None = None, **attributes: Any) -> gs.Variable:
        """An input that is not a tensor becomes a constant."""
        names = (f"/{self.scope}/{op}.{number}" for number in itertools.count())
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        tensors = [
            value if isinstance(value, gs.Tensor) else gs.Constant(f"{name}_input_{at}", _array(value))
            for at, value in enumerate(inputs)
        ]
        output = gs.Variable(f"{name}_output")
        self.graph.nodes.append(gs.Node(op, name, attributes, tensors, [output], domain))
        return output


def _array(value: Any) -> np.ndarray:
    return np.asarray(value, np.int64 if isinstance(value, list | tuple | int) else None, order="C")


def redirect(old: gs.Tensor, new: gs.Tensor, readers: Sequence[gs.Node] | None = None) -> None:
    """Make `old`'s readers, or these of them, read `new`."""
    for node in list(old.outputs if readers is None else readers):
        for at, tensor in enumerate(list(node.inputs)):
            if tensor is old:
                node.inputs[at] = new


def supplant(old: gs.Variable, new: gs.Variable) -> None:
    """Make `new`'s node produce `old`, whose name and readers stay."""
    old.inputs.clear()
    new.inputs[0].outputs[0] = old


def is_float(tensor: gs.Tensor) -> bool:
    return isinstance(tensor, gs.Constant) and np.dtype(tensor.dtype).kind == "f"
