"""Keep TensorRT from writing out the fp32 residual stream on either side of a V1 merge, where nothing else needs it."""

import itertools
import math
from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs

from swin_deploy.export.graphs import Builder, Steps, redirect, tidy
from swin_deploy.models.parts import MergePart, OutputPart
from swin_deploy.models.swin import Swin
from swin_deploy.spec.sizes import Size


def spare_stream(graph: gs.Graph, model: Swin, size: Size, names: Collection[str]) -> int:
    """`names` are the fp16 parts in window order. Returns how many copies were spared."""
    if not names or model.config.version != 1:
        return 0
    steps, spared = Steps(graph), 0
    sides = {name: taken for name, part, taken in model.sized_parts(size) if not isinstance(part, OutputPart)}
    merges = {name for name, part in model.parts().items() if isinstance(part, MergePart)}
    for earlier, later in itertools.pairwise(sides):
        if earlier not in names or later not in names:
            continue
        if later in merges and earlier not in merges:
            spared += _add_while_gathering(graph, steps, earlier, steps.nodes(later)[0])
        elif earlier in merges and later not in merges:
            spared += _read_merge_again(graph, steps, earlier, later, math.prod(sides[later]))
    tidy(graph)
    return spared


def _add_while_gathering(graph: gs.Graph, steps: Steps, mlp: str, gather: gs.Node) -> bool:
    """The merge's kernel takes the last MLP's residual too, unless the stage is also an output."""
    stream, corners = steps.output(mlp), gather.inputs[1]
    if list(stream.outputs) != [gather] or gather.op != "Gather" or any(stream is output for output in graph.outputs):
        return False
    bias, residual = steps.nodes(mlp, "fc2")[-1], steps.nodes(mlp, "residual")[-1]
    bias.inputs[0] = Builder(graph, mlp, "fc2", "order")("Gather", bias.inputs[0], corners, axis=0)
    residual.inputs[0] = Builder(graph, mlp, "residual", "order")("Gather", residual.inputs[0], corners, axis=0)
    redirect(gather.outputs[0], stream)
    return True


def _read_merge_again(graph: gs.Graph, steps: Steps, merge: str, attention: str, tokens: int) -> bool:
    """The Gather moves nothing. Without it, the norm and the residual would share one cast, which is then stored."""
    merged, residual = steps.output(merge), steps.nodes(attention, "residual")[-1]
    if residual.inputs[0] is not merged:
        return False
    residual.inputs[0] = Builder(graph, merge, "reduction")("Gather", merged, np.arange(tokens, dtype=np.int32), axis=0)
    return True
