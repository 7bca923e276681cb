"""The cheapest precision plan that passes with margin."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from swin_deploy.accuracy import Arrays, Report, Rule
from swin_deploy.export.network import Network
from swin_deploy.kernels.placement import levels
from swin_deploy.models.parts import NARROW_KINDS
from swin_deploy.plan import Mode, PrecisionPlan
from swin_deploy.verification.cases import CHOOSING, FLAT, Case, rows
from swin_deploy.verification.sensitivity import RangeScan, added_errors

log = logging.getLogger(__name__)
OWN_MODEL = "swin-deploy's PyTorch model in fp32"
# The share of the limit that the choosing pictures may use. The strict rule limits the single worst value, which
# varies far more from one picture to the next than a mean does.
MARGIN, STRICT_MARGIN = 0.9, 0.4
# A step aims below the margin, so that one step is usually enough.
AIM = 0.85
# A GroupNorm divides a flat picture by its own rounding noise. fp32 then uses this much of fp16's limit, not 0.002.
ILL_CONDITIONED = 0.1
RANKING_PIXELS = 3 * 224 * 224


def choose_plan(
    network: Network,
    cases: list[Case],
    rule: Rule,
    kernels: bool,
    check: Callable[[PrecisionPlan], Report],
    rest_in_fp16: bool = False,
) -> tuple[PrecisionPlan, Report]:
    """The last plan given to `check`, and its report, which fails only if even fp32 does."""
    parts = {name: part for name, part in network.parts().items() if part.kind in NARROW_KINDS}
    plan = PrecisionPlan(
        "fp16", dict.fromkeys(_overflowing(network, cases), "fp32"), "fp16" if rest_in_fp16 else "fp32"
    )
    wider: dict[str, Mode] = {
        name: "split" if kernels and levels(part, "split")[0] != "native" else "fp32" for name, part in parts.items()
    }
    if rule.precision == "fp32":
        # The plugins' form of fp32 is split fp16 throughout.
        plan = replace(plan, widened=wider | plan.widened)
    errors: dict[str, dict[str, float]] = {}
    all_wide, flat_is_fair = PrecisionPlan("fp16", dict.fromkeys(parts, "fp32")), False
    while (excess := _excess(report := check(plan), rule)) > 1 and not report.fault:
        narrow = [name for name in parts if name not in plan.widened]
        if not flat_is_fair and _flat_share(report) > max(1.0, report.groups.get(CHOOSING) or math.inf):
            flat_is_fair = True
            if _flat_share(check(all_wide)) > ILL_CONDITIONED:
                log.warning("Flat pictures cannot judge this model: even in fp32, rounding decides its result on them.")
                cases[:] = [case for case in cases if FLAT not in case.groups]
        elif plan.rest == "fp16":
            log.warning("fp16 outside the Swin does not pass with margin, so that half stays in fp32.")
            plan = replace(plan, rest="fp32")
        elif narrow:
            log.info(
                "That plan uses %s of its limit. Widening.",
                f"{report.share:.0%}" if math.isfinite(excess) else "more than all",
            )
            choices = network.preferred_choices(plan) if kernels else {}
            errors = errors or added_errors(network, _ranking_feed(cases, report), narrow, choices)
            output = max(report.comparisons[0].outputs, key=lambda found: found.share).name
            promoted = _fewest({name: errors[name][output] for name in narrow}, AIM / excess)
            widened = plan.widened | {name: wider[name] for name in promoted}
            plan = replace(plan, widened={name: widened[name] for name in parts if name in widened})
        elif "split" in plan.widened.values() and not report.passed:
            plan = all_wide
        else:
            break
    if not kernels and plan.widened:
        log.warning(
            "Without plugins there is no split fp16: %d of %d parts were widened to fp32.",
            len(plan.widened),
            len(parts),
        )
    return plan, report


def _overflowing(network: Network, cases: Sequence[Case]) -> list[str]:
    scan = RangeScan()
    for case in cases:
        # This pass is the reference too, so a plan that passes at once costs one check and no more.
        case.known.setdefault(OWN_MODEL, network.run(case.reference_feed, scan))
    for name, peak in scan.overflowing().items():
        log.warning("%s reaches %.3g, which could overflow fp16. It runs in fp32.", name, peak)
    return list(scan.overflowing())


def _flat_share(report: Report) -> float:
    share = report.groups.get(FLAT, 0.0)
    return math.inf if share is None else share


def _excess(report: Report, rule: Rule) -> float:
    """Above 1 where the choosing pictures lack the margin, or any group fails."""
    return max(report.share, (report.groups.get(CHOOSING) or 0.0) / (STRICT_MARGIN if rule.strict else MARGIN))


def _ranking_feed(cases: Sequence[Case], report: Report) -> Arrays:
    """Choosing pictures, unless it is the flat ones that are furthest from passing."""
    worst = FLAT if _flat_share(report) >= report.share else CHOOSING
    case = next(case for case in cases if worst in case.groups)
    area = math.prod(next(iter(case.reference_feed.values())).shape[2:])
    return rows(case.reference_feed, range(min(case.batch, max(1, RANKING_PIXELS // area))), case.batch)


def _fewest(errors: dict[str, float], factor: float) -> list[str]:
    """The worst parts, until the rest should leave `factor` of the error. Independent errors add as squares."""
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)
    if not factor:
        return [name for name in ranked if errors[name] >= 1] or ranked[: math.ceil(len(ranked) / 2)]
    removed = np.cumsum([errors[name] for name in ranked])
    return ranked[: 1 + int(np.searchsorted(removed, removed[-1] * (1 - factor**2)))]
