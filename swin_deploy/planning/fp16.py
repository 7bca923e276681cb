"""The cheapest fp16 plan that passes with margin: try one, widen its worst parts, and try again."""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace

from swin_deploy.export import taps
from swin_deploy.export.recipe import Fusion, Recipe
from swin_deploy.kernels.levels import levels
from swin_deploy.models.parts import NARROW_KINDS
from swin_deploy.planning.costs import added_times, affordable, cheapest
from swin_deploy.planning.margins import AMPLE, NEEDED, Margins, excess, first_with_outliers
from swin_deploy.planning.sensitivity import RangeScan, added_errors, sample
from swin_deploy.planning.trial import Trial
from swin_deploy.spec.arithmetic import fp16_share
from swin_deploy.spec.precision import PLAIN_FP16, Mode, PrecisionPlan
from swin_deploy.spec.report import FLAT_GROUP, Report

log = logging.getLogger(__name__)
Fuse = Callable[[PrecisionPlan], Fusion]
# A step aims below the margin, so that one step is usually enough.
AIM = 0.85
# How far outliers stray is chance, so a plan that passes after a small cut would fail on other pictures.
OUTLIER_CUT = 0.4
# Of the Swin's arithmetic.
FIRST_STEP_SHARE = 0.096
# A plan that misses its margin by more than this factor is beyond a small remedy.
NEAR = 3
FIRST_ATTENTION = "stage1_block1_attention"


def plan_fp16(trial: Trial, fuse: Fuse | None, rest_in_fp16: bool = False) -> Recipe:
    """`fuse` is None for native attention. If no plan has the margin, the result is the widest."""
    planner = _Planner(trial, fuse)
    plan = planner.first_plan(rest_in_fp16)
    while True:
        recipe = planner.recipe(plan)
        if recipe.plan.precision == "fp32":
            return recipe
        report = trial.report(recipe)
        if report.fault:
            return recipe
        need, centred = planner.excess(report), planner.centred(plan)
        if centred != plan and need <= NEAR and planner.excess(report, AMPLE) > 1:
            log.info("That plan has little margin. Centring the first attention.")
            plan = centred
        elif need > 1 or planner.outliers_to_cut(plan, report):
            plan = planner.wider(plan, report)
        else:
            return recipe


def _has_no_wide_part(plan: PrecisionPlan) -> bool:
    return all(mode == "centred" for mode in plan.widened.values())


class _Planner:
    def __init__(self, trial: Trial, fuse: Fuse | None) -> None:
        self.trial, self.fuse, self.network = trial, fuse, trial.model.network
        parts = {name: part for name, part in self.network.parts().items() if part.kind in NARROW_KINDS}
        self.wide_modes: dict[str, Mode] = {
            name: "split" if fuse and levels(part, "split")[0] != "native" else "fp32" for name, part in parts.items()
        }
        self.sizes: dict[str, int] = {}
        for island in self.network.islands:
            self.sizes |= island.info.multiplications()
        self.times = added_times(self.network, self.sizes, self.wide_modes)
        # A norm lowers a map's peak, and its limit with it, so there a large share is no sign of outliers.
        outputs = () if self.network.outer is not None else self.network.islands[0].model.config.outputs
        self.raw_maps = {output.name for output in outputs if output.kind == "map" and output.norm_eps is None}
        self.errors, self.value_counts = functools.cache(self._errors), functools.cache(trial.value_counts)

    def excess(self, report: Report, margins: Margins = NEEDED) -> float:
        return excess(report, self.value_counts(), margins)

    def first_plan(self, rest_in_fp16: bool) -> PrecisionPlan:
        widened: dict[str, Mode] = dict.fromkeys(self._overflowing(), "fp32")
        if self.trial.rule.precision == "fp32":
            # The plugins' form of fp32 is split fp16 throughout.
            widened = self.wide_modes | widened
        plan, card = PrecisionPlan("fp16", widened, "fp16" if rest_in_fp16 else "fp32"), self.trial.model.card
        # Nothing pools a feature map's errors away, and no trained backbone that was tried has the margin without.
        return self.centred(plan) if "features" in card.meanings.values() else plan

    def recipe(self, plan: PrecisionPlan) -> Recipe:
        if plan.rest == "fp32" and all(plan.mode(name) == "fp32" for name in self.wide_modes):
            log.warning("No part can stay in fp16 under %s, so the result is all fp32.", self.trial.rule)
            return Recipe()
        plan = replace(plan, fp16_share=fp16_share(plan, self.sizes))
        return Recipe(plan, self.fuse(plan) if self.fuse else Fusion())

    def centred(self, plan: PrecisionPlan) -> PrecisionPlan:
        """The cheapest remedy: natively, a Swin's first attention adds most of its error."""
        firsts = [] if self.fuse else [name for name in self.wide_modes if name.endswith(FIRST_ATTENTION)]
        modes: dict[str, Mode] = dict.fromkeys(firsts, "centred")
        return replace(plan, widened=modes | plan.widened)

    def outliers_to_cut(self, plan: PrecisionPlan, report: Report) -> str | None:
        """Their feature map. They are cut once, even if these pictures have the margin."""
        return first_with_outliers(report, self.raw_maps) if _has_no_wide_part(plan) else None

    def wider(self, plan: PrecisionPlan, report: Report) -> PrecisionPlan:
        if plan.rest == "fp16":
            log.warning("fp16 outside the Swin does not pass with margin, so that half stays in fp32.")
            return replace(plan, rest="fp32")
        need, straying = self.excess(report), self.outliers_to_cut(plan, report)
        is_small_step = _has_no_wide_part(plan) and not straying and need <= NEAR
        # The ranking knows nothing of centring, so it would choose a centred part first, and for little gain.
        open_modes = ("fp16",) if is_small_step else PLAIN_FP16
        narrow = [name for name in self.wide_modes if plan.mode(name) in open_modes]
        if not narrow:
            return replace(plan, widened=dict.fromkeys(self.wide_modes, "fp32"))
        output = straying or max(report.comparisons[0].outputs, key=lambda found: found.share).name
        added = self._added_errors(narrow, output, report)
        worst = cheapest(added, self.times, min(AIM / need, OUTLIER_CUT) if straying else AIM / need)
        if is_small_step:
            # Every widened part costs speed for good, and the estimate is cautious.
            worst = affordable(worst, self.sizes, FIRST_STEP_SHARE * sum(self.sizes.values()))
        log.info("That plan lacks the margin. Widening %d more parts.", len(worst))
        modes = plan.widened | {name: self.wide_modes[name] for name in worst}
        return replace(plan, widened={name: modes[name] for name in self.wide_modes if name in modes})

    def _added_errors(self, names: list[str], output: str, report: Report) -> dict[str, float]:
        """What each of these parts adds to this output."""
        flat_share = report.groups.get(FLAT_GROUP, 0.0)
        card = self.trial.model.card
        # Where the task judges, the outputs jump, and only the Swin's own say what a part adds.
        in_swin = output in card.swin_outputs or card.judge != "rule"
        errors = self.errors(on_flat=flat_share is None or flat_share >= self.excess(report), in_swin=in_swin)
        return {name: errors[name].get(output, sum(errors[name].values())) for name in names}

    def _overflowing(self) -> list[str]:
        scan, cases, swins = RangeScan(), self.trial.cases, taps.up_to_its_swins(self.network)
        for case in (*cases.choosing, *cases.flat):
            swins.run(self.trial.model.card.for_pytorch(case.feed), scan)
        for name, peak in scan.overflowing().items():
            log.warning("%s reaches %.3g, which could overflow fp16. It runs in fp32.", name, peak)
        return list(scan.overflowing())

    def _errors(self, on_flat: bool, in_swin: bool) -> dict[str, dict[str, float]]:
        """By part and output."""
        cases = self.trial.cases
        feed = self.trial.model.card.for_pytorch((cases.flat if on_flat else cases.choosing)[0].feed)
        choices = self.network.preferred_choices(PrecisionPlan("fp16")) if self.fuse else {}
        network = taps.up_to(self.network, taps.find_taps(self.network)) if in_swin else self.network
        return added_errors(network, sample(network, feed), list(self.wide_modes), choices)
