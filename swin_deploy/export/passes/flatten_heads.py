"""Give attention one batch axis, which is the form that TensorRT compiles to a fused kernel with no copies."""

import onnx_graphsurgeon as gs

from swin_deploy.export.graphs import Builder, Steps, redirect, tidy
from swin_deploy.models.layers import WindowAttention

# TensorRT does not fuse narrower heads, and pads other widths in kernels of their own.
MIN_HEAD_WIDTH, HEAD_WIDTH_STEP = 16, 8


def flatten_heads(graph: gs.Graph, blocks: dict[str, WindowAttention]) -> int:
    """Expects to match each of `blocks`."""
    steps, rewritten = Steps(graph), 0
    for name, attention in blocks.items():
        nodes = steps.nodes(f"{name}/windows/attend")
        if sorted(node.op for node in nodes) != ["Add", "MatMul", "MatMul", "Softmax", *["Transpose"] * 4]:
            continue
        scores, mixed = (node for node in nodes if node.op == "MatMul")
        bias = scores.o().inputs[1]
        query, key, value = (node.inputs[0] for node in (scores.i(0), scores.i(1), mixed.i(1)))
        add, tokens, heads = Builder(graph, f"{name}/windows/attend"), attention.windowing.tokens, attention.heads
        by_head, width = [], attention.width // heads
        # Zeros change no product. Swin2SR's heads have 30 channels.
        extra = max(MIN_HEAD_WIDTH, width + -width % HEAD_WIDTH_STEP) - width
        for tensor, order in ((query, [1, 0, 2]), (key, [1, 2, 0]), (value, [1, 0, 2])):
            source = tensor.inputs[0].inputs[0] if tensor.inputs[0].op == "Reshape" else tensor
            flat = add("Reshape", source, [tokens, -1, width])
            by_head.append(add("Transpose", add("Pad", flat, [0] * 5 + [extra]) if extra else flat, perm=order))
        counts = _window_count(add, bias)
        # TensorRT does not fuse an attention whose scores have a head axis of one.
        each = [heads, tokens, tokens][heads == 1 :]
        by_window = add("Reshape", add("MatMul", *by_head[:2]), _joined(add, counts, [-1, *each]))
        bias = add("Reshape", bias, [-1, 1, *each] if counts else each) if heads == 1 else bias
        weights = add("Softmax", add("Reshape", add("Add", by_window, bias), [-1, tokens, tokens]), axis=-1)
        result = add("Transpose", add("MatMul", weights, by_head[2]), perm=[1, 0, 2])
        redirect(nodes[-1].outputs[0], add("Slice", result, [0], [width], [2]) if extra else result)
        rewritten += 1
    tidy(graph)
    return rewritten


def _window_count(add: Builder, bias: gs.Tensor) -> list[int] | list[gs.Variable]:
    """A bias with masks has an axis for the windows, and one without has none."""
    if isinstance(bias, gs.Constant):
        return list(bias.shape[:-4])
    if bias.inputs[0].op != "Gather":
        return []
    kinds = bias.inputs[0].inputs[1]
    return [len(kinds.values)] if isinstance(kinds, gs.Constant) else [add("Shape", kinds)]


def _joined(add: Builder, counts: list[int] | list[gs.Variable], rest: list[int]) -> list[int] | gs.Variable:
    is_dynamic = any(isinstance(count, gs.Variable) for count in counts)
    return add("Concat", *counts, rest, axis=0) if is_dynamic else [*counts, *rest]
