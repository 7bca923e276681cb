"""The tensors in which a Swin's results leave it for the rest of a whole model."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from swin_deploy.export.graphs import SINGLE, Builder, data_tensors, redirect, tidy
from swin_deploy.export.network import Network
from swin_deploy.spec.contract import NAMESPACE

Taps = Mapping[str, str]
"""Each tensor's name, by the name that a verdict gives it."""
MOVES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_JUMPS = (*_COMPARISONS, "TopK", "ArgMax", "ArgMin", "NonMaxSuppression", "Round")


def _moved(tensor: gs.Variable) -> Iterator[gs.Variable]:
    """It, and each rearrangement of it."""
    yield tensor
    for node in tensor.outputs:
        if node.op in MOVES and node.inputs[0] is tensor:
            yield from _moved(node.outputs[0])


def find_taps(network: Network) -> dict[str, str]:
    """Each stage's result that more than the next stage reads: behind its output norm, if it has one."""
    if network.outer is None:
        return {}
    tensors, taps = network.outer.tensors(), {}
    final = {tensor.name for tensor in network.outer.outputs}
    for info in (island.info for island in network.islands if island.info.config.stages[-1].depth):
        for name, output in zip(info.outputs, info.config.outputs, strict=True):
            readers = [node for moved in _moved(tensors[name]) for node in moved.outputs]
            outside = [node for node in readers if node.domain != NAMESPACE and node.op not in (*MOVES, "Shape")]
            norms = [node for node in outside if node.op == "LayerNormalization"]
            tap = norms[0].outputs[0] if norms else tensors[name]
            if outside and output.kind in ("map", "tokens") and final.isdisjoint(found.name for found in _moved(tap)):
                taps[f"{info.prefix}stage{info.config.first_stage + output.stage}"] = tap.name
    return taps


def expose(graph: gs.Graph, taps: Taps, alone: bool = False) -> gs.Graph:
    """Makes them outputs of the graph: beside its own, or `alone`."""
    tensors = graph.tensors()
    if alone:
        graph.outputs = []
    # A graph that was changed may lack one, and the verdict then says that it is missing.
    for name in (name for name in taps if taps[name] in tensors):
        graph.outputs.append(gs.Variable(name, np.dtype(bool) if _is_decision(tensors[taps[name]]) else SINGLE))
        graph.nodes.append(
            gs.Node("Identity", f"/tap/{name}", inputs=[tensors[taps[name]]], outputs=graph.outputs[-1:])
        )
    return tidy(graph)


def _is_decision(tensor: gs.Variable) -> bool:
    return tensor.inputs[0].op in _COMPARISONS


def up_to(network: Network, taps: Taps) -> Network:
    """The network with these as its only outputs."""
    assert network.outer
    return replace(network, outer=expose(network.outer.copy(), taps, alone=True), _outer_runner=None)


def up_to_its_swins(network: Network) -> Network:
    """Without what follows the last of them."""
    if network.outer is None:
        return network
    made = [tensor.name for node in network.outer.nodes if node.domain == NAMESPACE for tensor in node.outputs[:1]]
    return up_to(network, {f"/swin/{at}": name for at, name in enumerate(made)})


def has_jumps(network: Network) -> bool:
    """Whether the outer graph takes a yes-or-no decision on its input's values."""
    assert network.outer
    return bool(_on_data(network.outer, _JUMPS))


def thresholds(graph: gs.Graph) -> dict[str, str]:
    """As taps: the result of each comparison that follows from the input's values."""
    return {f"/threshold/{at}": node.outputs[0].name for at, node in enumerate(_on_data(graph, _COMPARISONS))}


def _on_data(graph: gs.Graph, operations: Collection[str]) -> list[gs.Node]:
    data = data_tensors(graph)
    return [node for node in graph.nodes if node.op in operations and node.outputs[0].name in data]


def rounded_at(network: Network, taps: Taps, scale: float = 1.0) -> Network:
    """The network in fp32, but for these tensors, which are rounded to fp16. Another `scale` gives other errors."""
    assert network.outer
    outer = network.outer.copy()
    tensors, add = outer.tensors(), Builder(outer, "tap")
    for tensor in (tensors[name] for name in taps.values()):
        readers, half = list(tensor.outputs), add("Cast", add("Div", tensor, scale), to=onnx.TensorProto.FLOAT16)
        redirect(tensor, add("Mul", add("Cast", half, to=onnx.TensorProto.FLOAT), scale), readers)
    return replace(network, outer=tidy(outer), _outer_runner=None)
