"""One product for query, key and value. onnxruntime does not run in int8 three that share a quantised input."""

from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs

from swin_deploy.export.graphs import Builder, Steps, tidy


def pack_qkv(graph: gs.Graph, blocks: Collection[str]) -> int:
    """Expects to match each of `blocks`."""
    steps, packed = Steps(graph), 0
    for name in blocks:
        products = [steps.nodes(f"{name}/windows/{layer}")[0] for layer in ("query", "key", "value")]
        if all(node.op == "MatMul" and node.inputs[0] is products[0].inputs[0] for node in products):
            add = Builder(graph, f"{name}/windows/qkv")
            together = add("MatMul", products[0].inputs[0], np.hstack([node.inputs[1].values for node in products]))
            split = add("Split", together, axis=-1, num_outputs=3).inputs[0]
            split.outputs = [node.outputs.pop() for node in products]
            packed += 1
    tidy(graph)
    return packed
