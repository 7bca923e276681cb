"""Give attention one batch axis, which is the form that TensorRT compiles to a fused kernel with no copies."""

from collections.abc import Collection

import onnx_graphsurgeon as gs

from swin_deploy.export.graphs import Builder, Steps, redirect, tidy
from swin_deploy.export.passes.apply_precision import WEIGHING_STEP
from swin_deploy.models.attention import WindowAttention
from swin_deploy.models.parts import AttentionPart
from swin_deploy.models.swin import Swin
from swin_deploy.spec.architecture import Windowing, ceil_div
from swin_deploy.spec.sizes import Size, SizeRange

# TensorRT does not fuse narrower heads, and pads other widths in kernels of their own.
MIN_HEAD_WIDTH, HEAD_WIDTH_STEP = 16, 8


def flatten_heads(graph: gs.Graph, model: Swin, sizes: SizeRange, blocks: Collection[str]) -> int:
    """Expects to match each of `blocks`."""
    if not blocks:
        return 0
    steps, rewritten = Steps(graph), 0
    for name, part, size in model.sized_parts(sizes.usual):
        attend = name, "windows", "attend"
        if name not in blocks or not isinstance(part, AttentionPart) or not steps.has(*attend):
            continue
        add = Builder(graph, *attend)
        (bias,) = steps.side_inputs(*attend)
        masks = _mask_count(add, bias, part.windows.windowing, None if sizes.dynamic else size)
        query, key, value = _operands(steps, name, part.windows)
        scores = add("MatMul", _flat(add, query, part.windows, [1, 0, 2]), _flat(add, key, part.windows, [1, 2, 0]))
        weighing = Builder(graph, *attend, WEIGHING_STEP)
        weights = weighing("Softmax", _biased(weighing, scores, bias, masks, part.windows), axis=-1)
        mixed = add("MatMul", weights, _flat(add, value, part.windows, [1, 0, 2]))
        result = add("Transpose", mixed, perm=[1, 0, 2])
        if _extra_channels(part.windows):
            result = add("Slice", result, [0], [part.windows.head_width], [2])
        redirect(steps.output(*attend), result)
        rewritten += 1
    tidy(graph)
    return rewritten


def _operands(steps: Steps, name: str, attention: WindowAttention) -> tuple[gs.Variable, gs.Variable, gs.Variable]:
    last_step = (name, "windows") if attention.cosine is None else (name, "windows", "cosine")
    return steps.output(*last_step, "query"), steps.output(*last_step, "key"), steps.output(name, "windows", "value")


def _extra_channels(attention: WindowAttention) -> int:
    """Zeros change no product. Swin2SR's heads have 30 channels."""
    rounded = ceil_div(attention.head_width, HEAD_WIDTH_STEP) * HEAD_WIDTH_STEP
    return max(rounded, MIN_HEAD_WIDTH) - attention.head_width


def _flat(add: Builder, x: gs.Variable, attention: WindowAttention, order: list[int]) -> gs.Variable:
    """[place, window x batch x head, channel], with its axes put in `order`."""
    x = add("Reshape", x, [attention.windowing.tokens, -1, attention.head_width])
    if extra := _extra_channels(attention):
        x = add("Pad", x, [0, 0, 0, 0, 0, extra])
    return add("Transpose", x, perm=order)


def _mask_count(add: Builder, bias: gs.Tensor, windowing: Windowing, size: Size | None) -> int | gs.Variable | None:
    """A block that shifts has a mask for each window, along its bias's first axis. None if it does not shift."""
    shifts = windowing.shift if size is None else windowing.shifts(size)
    if not any(shifts):
        return None
    if size is None:
        return add("Gather", add("Shape", bias), [0], axis=0)
    down, across = windowing.counts(size)
    return down * across


def _biased(
    add: Builder, scores: gs.Variable, bias: gs.Tensor, masks: int | gs.Variable | None, attention: WindowAttention
) -> gs.Variable:
    """The scores get back the axes along which the bias varies, just while it is added."""
    if isinstance(bias, gs.Constant) and not bias.values.any():
        # As in a fresh transformers model. TensorRT would drop the sum, and then not fuse across the reshapes.
        return scores
    tokens = attention.windowing.tokens
    window = [attention.heads, tokens, tokens]
    if attention.heads == 1:
        # TensorRT does not fuse an attention whose scores have a head axis of one.
        window = [tokens, tokens]
        bias = add("Reshape", bias, window if masks is None else [-1, 1, *window])
    shape = [-1, *window] if masks is None else [masks, -1, *window]
    biased = add("Add", add("Reshape", scores, add.integers(shape)), bias)
    return add("Reshape", biased, [-1, tokens, tokens])
