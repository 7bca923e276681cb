"""Let each window's mean token bypass an attention, in fp32.

Attention weights sum to one, so the result is the same. But a Swin's first block takes the local mean off its patches,
and in a smooth window fp16's rounding of that mean is as large as the detail that is left.
"""

from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs

from swin_deploy.export.graphs import Builder, Steps, redirect, tidy
from swin_deploy.models.parts import AttentionPart
from swin_deploy.models.swin import Swin


def centre_values(graph: gs.Graph, model: Swin, blocks: Collection[str]) -> int:
    """Expects to match each of `blocks`."""
    if not blocks:
        return 0
    steps, rewritten = Steps(graph), 0
    for name, part in model.parts().items():
        if name not in blocks or not isinstance(part, AttentionPart) or not steps.has(name, "windows", "attend"):
            continue
        value, proj = steps.nodes(name, "windows", "value")[0], steps.nodes(name, "proj")[0]
        by_place = [part.windows.windowing.tokens, -1, part.input_width]
        add, project = Builder(graph, name, "centring"), Builder(graph, name, "proj")
        tokens = add("Reshape", value.inputs[0], by_place)
        mean = add("ReduceMean", tokens, [0])
        value.inputs[0] = add("Sub", tokens, mean)
        # The projection moves to where the tokens are still in their windows.
        mixed = steps.output(name, "windows", "attend")
        readers = list(mixed.outputs)
        projected = project("MatMul", project("Reshape", mixed, by_place), proj.inputs[1])
        bypass = value.inputs[1].values.astype(np.float64) @ proj.inputs[1].values
        redirect(mixed, add("Add", projected, add("MatMul", mean, bypass.astype(np.float32))), readers)
        redirect(proj.outputs[0], proj.inputs[0])
        rewritten += 1
    tidy(graph)
    return rewritten
