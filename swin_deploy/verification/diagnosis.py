"""Where in the network a failed comparison goes wrong."""

import math
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs
from torch import Tensor

from swin_deploy.errors import InputError
from swin_deploy.export.graphs import Steps, tidy
from swin_deploy.export.model import Model
from swin_deploy.export.passes.window_order import token_orders
from swin_deploy.models.parts import Part
from swin_deploy.models.windows import MapSize
from swin_deploy.runners.simulated import SimulatedRunner
from swin_deploy.spec.arrays import batch_of, rows
from swin_deploy.spec.case import Case
from swin_deploy.spec.report import Report
from swin_deploy.spec.rule import MEAN, Rule
from swin_deploy.verification.comparison import Outcome
from swin_deploy.verification.tally import EMPTY
from swin_deploy.verification.whole_models import expecting, is_unstable

# A part's relative error, in tolerances, beyond which it is not the usual rounding.
_DIVERGED = {"fp32": 0.05, "fp16": 4.0, "int8": 200.0}


def error_by_depth(graph: gs.Graph, model: Model, case: Case) -> dict[str, float | None]:
    """Each part's relative RMS error against PyTorch, on the case's first picture. None marks a NaN or an infinity."""
    network, feed = model.network, rows(case.feed, [0], batch_of(case.feed))
    steps = Steps(tidy(graph))
    marked = {name: steps.output(name) for name in network.parts() if name in steps}
    graph.outputs += [tensor for tensor in marked.values() if all(tensor is not output for output in graph.outputs)]
    for tensor in marked.values():
        tensor.dtype = tensor.dtype or np.dtype(np.float32)
    with SimulatedRunner(graph, model.card.inputs) as runner:
        results = runner(feed)
    orders = {
        island.info.prefix + name: order
        for island in network.islands
        for name, order in token_orders(island.model, island.info.sizes.usual).items()
    }
    # `spare_stream` has these parts give each merged token's four corners.
    corners = {
        name: steps.nodes(name, "residual", "order")[0].inputs[1].values
        for name in marked
        if steps.has(name, "residual", "order")
    }
    errors: dict[str, float | None] = {}

    def measure(name: str, part: Part, x: Tensor, size: MapSize) -> Tensor:
        exact = part(x, size)
        if name in marked:
            result, wanted = results[marked[name].name], exact.double().numpy()
            if result.ndim == 3 or name in corners:
                wanted = wanted.reshape(len(wanted), -1, wanted.shape[-1])[:, orders[name]].swapaxes(0, 1)
            if name in corners:
                wanted = wanted[corners[name]]
            error = (
                np.linalg.norm(result - wanted) / (np.linalg.norm(wanted) or 1)
                if result.shape == wanted.shape
                else math.nan
            )
            errors[name] = float(error) if math.isfinite(error) else None
        return exact

    network.run(model.card.for_pytorch(feed), measure)
    return errors


def diagnose(outcome: Outcome, graph: gs.Graph, model: Model) -> Report:
    report = outcome.report
    if model.fault or any(found.fault == EMPTY for side in report.comparisons for found in side.outputs):
        # These say for themselves what to do.
        return report
    try:
        errors = error_by_depth(graph, model, outcome.worst_case)
    except InputError:
        errors = {}
    if report.passed:
        return replace(report, error_by_depth=errors)
    return replace(
        report,
        error_by_depth=errors,
        diagnosis=_outside_the_swin(errors, report, outcome, model) or _advice(errors, report),
    )


def _outside_the_swin(errors: dict[str, float | None], report: Report, outcome: Outcome, model: Model) -> str | None:
    """Advice for a whole model whose Swin is right, which no wider plan would help."""
    limit = _DIVERGED[report.rule.precision] * max(report.rule.tolerance, 1e-3)
    if model.network.outer is None or report.fault or any(error is None or error > limit for error in errors.values()):
        return None
    failing = [found for side in report.comparisons for found in side.outputs if found.share > 1]
    if not failing or any(found.name in model.card.swin_outputs for found in failing):
        return None
    if report.rule.precision != "fp32" and all(side.share <= 1 for side in report.comparisons[1:]):
        return None
    plain = expecting(model, swin_outputs=False)
    if model.card.swin_outputs and is_unstable(plain, [outcome.worst_case], report.rule):
        return (
            "The Swin is right, and the rest of the model turns a rounding into another result, as thresholds and "
            "top-k do. In fp16 the task judges masks and boxes. Or export the scores from ahead of that step."
        )
    return (
        "The Swin is right, so the graph around it computes something else than PyTorch does. Look for a branch on a "
        "batch of one, for randomness, and for Python values that were taken from a tensor."
    )


def _few_values_stray(report: Report) -> bool:
    """Every mean passes, and the rest nearly does. Another source or dialect would be far further off."""
    outputs = [found for side in report.comparisons for found in side.outputs if MEAN in found.limits]
    return bool(outputs) and report.share < 3 and all(found.measures[MEAN] <= found.limits[MEAN] for found in outputs)


def _advice(errors: dict[str, float | None], report: Report) -> str:
    rule: Rule = report.rule
    if report.fault or not errors:
        return "Export it again from its source."
    first, *others = report.comparisons
    if first.share <= 1 and (differing := [other.reference for other in others if other.share > 2]):
        return (
            f"It matches our reading of the source, and not {differing[0]}. We may have misread a setting: "
            "state it in --config, or export the library's module from Python."
        )
    for name, error in errors.items():
        if error is None:
            return (
                f"First to diverge: {name}, which gives a NaN or an infinity. Export again with --images holding "
                "these pictures, so that the planner widens what overflows, or use --precision fp32."
            )
        if error > _DIVERGED[rule.precision] * max(rule.tolerance, 1e-3) and not _few_values_stray(report):
            return (
                f"First to diverge: {name}, with a relative error of {error:.1e}. That is more than rounding: check "
                "that --source and --dialect are the ones exported, and export again."
            )
    if report.engine_ran and report.share > 10:
        return "The graph is right on the CPU, so the fault is in the engine's kernels. Build with --attention native."
    squares = np.square([0.0, *(error or 0.0 for error in errors.values())])
    cause = f"No block diverges outright; rounding adds up, most of all in {list(errors)[np.diff(squares).argmax()]}."
    if rule.precision != "fp32":
        return (
            f"{cause} Export it with --images holding more such pictures, on which to plan, or with --precision fp32."
        )
    if not math.isfinite(report.share):
        return cause
    return (
        f"{cause} This model amplifies fp32's own rounding, and nothing is wider. Judge it on your own --images or, "
        f"if you accept the errors above, give --tolerance {2 * report.share * rule.tolerance:.0e}."
    )
