"""The passes that turn one traced Swin into the graph that is shipped, in order."""

from collections.abc import Mapping

import onnx_graphsurgeon as gs

from swin_deploy.errors import RewriteError
from swin_deploy.export.passes import window_order
from swin_deploy.export.passes.apply_precision import apply_precision
from swin_deploy.export.passes.centre_values import centre_values
from swin_deploy.export.passes.flatten_heads import flatten_heads
from swin_deploy.export.passes.guard_sizes import guard_sizes
from swin_deploy.export.passes.place_kernels import place_kernels
from swin_deploy.export.passes.spare_stream import spare_stream
from swin_deploy.export.passes.sum_in_fp32 import half_products, sum_in_fp32
from swin_deploy.export.rounding import infer_types
from swin_deploy.kernels.levels import Choice
from swin_deploy.kernels.placement import place
from swin_deploy.models.parts import NARROW_KINDS
from swin_deploy.models.swin import Swin
from swin_deploy.spec.precision import PLAIN_FP16, Mode
from swin_deploy.spec.sizes import SizeRange


def expect(rewrite: str, matches: int, expected: int) -> None:
    if matches != expected:
        raise RewriteError(f"The pass {rewrite} matched {matches} places, and expected {expected}.")


def lower(
    standard: gs.Graph, model: Swin, sizes: SizeRange, modes: Mapping[str, Mode], choices: Mapping[str, Choice]
) -> gs.Graph:
    """`modes` and `choices` hold an entry for each part."""
    graph = standard.copy()
    placements = {
        name: place(part, modes[name], choices[name], None if sizes.dynamic else size)
        for name, part, size in model.sized_parts(sizes.usual)
    }
    with_kernels = [name for name, placed in placements.items() if placed]
    if with_kernels:
        expect("place_kernels", place_kernels(graph, placements), sum(map(len, placements.values())))
    ordered = [] if sizes.dynamic else window_order.parts_to_order(model, with_kernels)
    if ordered:
        rewritten = window_order.window_order(graph, model, sizes.usual, ordered)
        expect("window_order", rewritten, window_order.expected(model, ordered))
    parts = model.parts()
    centred = [name for name in parts if modes[name] == "centred"]
    narrow = [name for name, part in parts.items() if modes[name] in PLAIN_FP16 and part.kind in NARROW_KINDS]
    native_attention = [name for name in narrow if parts[name].kind == "attention" and not placements[name]]
    expect("flatten_heads", flatten_heads(graph, model, sizes, native_attention), len(native_attention))
    expect("centre_values", centre_values(graph, model, centred), len(centred))
    spare_stream(graph, model, sizes.usual, [name for name in ordered if name in narrow])
    expect("apply_precision", apply_precision(graph, narrow, centred), len(narrow))
    # A piece of a Swin is guarded by the model around it.
    if sizes.dynamic and model.config.stem:
        expect("guard_sizes", guard_sizes(graph, sizes), 1)
    return graph


def for_tensorrt(graph: gs.Graph) -> gs.Graph:
    """The last pass, on a whole model's graph too. A graph that has had it stays as it is."""
    typed = graph.copy()
    infer_types(typed)
    products = half_products(typed)
    expect("sum_in_fp32", sum_in_fp32(graph, products), len(products))
    return graph
