"""Running a graph on the CPU: standard nodes in onnxruntime, and our own nodes in Python between them."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from swin_deploy.export import rounding, saving
from swin_deploy.export.graphs import tidy
from swin_deploy.spec.arrays import Arrays
from swin_deploy.spec.contract import NAMESPACE
from swin_deploy.system.onnx_session import Session

OwnNode = Callable[[gs.Node, list[np.ndarray]], list[np.ndarray]]


def _reads(node: gs.Node) -> Iterator[gs.Tensor]:
    """Branches and loops read the tensors around them too."""
    yield from node.inputs
    for body in node.attrs.values():
        if isinstance(body, gs.Graph):
            yield from (tensor for inner in body.nodes for tensor in _reads(inner))


@dataclass(frozen=True)
class _Piece:
    """One node of our own, or a run of standard nodes."""

    work: gs.Node | Session
    end: int
    """Its last node's place in the graph."""


class GraphRunner:
    """Takes the graph over, and changes it."""

    def __init__(self, graph: gs.Graph) -> None:
        rounding.infer_types(tidy(graph))
        self.input_types = {tensor.name: tensor.dtype for tensor in graph.inputs}
        self.rounds = rounding.round_after_every_node(graph) > 0
        self.outputs = [tensor.name for tensor in graph.outputs]
        self._last_read = {tensor.name: at for at, node in enumerate(graph.nodes) for tensor in _reads(node)}
        self._last_read |= dict.fromkeys(self.outputs, len(graph.nodes))
        self._pieces = list(self._cut(graph))

    def _is_read_after(self, name: str, place: int) -> bool:
        return self._last_read.get(name, 0) > place

    def _cut(self, graph: gs.Graph) -> Iterator[_Piece]:
        known = {tensor.name: tensor for tensor in graph.inputs}
        start = 0
        for own, group in itertools.groupby(graph.nodes, lambda node: node.domain == NAMESPACE):
            nodes = list(group)
            end = start + len(nodes) - 1
            # An optional output that is left out has no name.
            made = [tensor for node in nodes for tensor in node.outputs if tensor.name]
            if own:
                yield from (_Piece(node, place) for place, node in enumerate(nodes, start))
            else:
                read = dict.fromkeys(tensor.name for node in nodes for tensor in _reads(node))
                inputs = [known[name] for name in read if name in known]
                outputs = [tensor for tensor in made if self._is_read_after(tensor.name, end)]
                yield _Piece(self._session(graph, nodes, inputs, outputs), end)
            known |= {tensor.name: tensor for tensor in made}
            start = end + 1

    def _session(
        self, graph: gs.Graph, nodes: list[gs.Node], inputs: list[gs.Tensor], outputs: list[gs.Tensor]
    ) -> Session:
        # Half-known shapes inside a piece mislead onnxruntime, which finds them itself.
        handed_on = {tensor.name for tensor in outputs}
        for node in nodes:
            for tensor in node.outputs:
                if tensor.name not in handed_on:
                    tensor.dtype = tensor.shape = None
        piece = gs.Graph(
            nodes, inputs, outputs, opset=graph.opset, import_domains=graph.import_domains, functions=graph.functions
        )
        # The optimiser would remove the casts that round.
        return Session(saving.apart_from_weights(piece), optimise=not self.rounds, frugal=True)

    def __call__(self, feed: Arrays, own_node: OwnNode) -> Arrays:
        values = {name: _held(array.astype(self.input_types[name], copy=False)) for name, array in feed.items()}
        for piece in self._pieces:
            if isinstance(piece.work, Session):
                names = [tensor.name for tensor in piece.work.session.get_inputs()]
                values |= piece.work({name: values[name] for name in names})
            else:
                values |= _run_own(piece.work, values, own_node)
            values = {name: value for name, value in values.items() if self._is_read_after(name, piece.end)}
        return {name: values[name] for name in self.outputs}


def _run_own(node: gs.Node, values: Arrays, own_node: OwnNode) -> Arrays:
    given = [tensor.values if isinstance(tensor, gs.Constant) else values[tensor.name] for tensor in node.inputs]
    return {tensor.name: _held(result) for tensor, result in zip(node.outputs, own_node(node, given), strict=True)}


def _held(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array
