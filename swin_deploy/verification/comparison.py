"""polygraphy runs PyTorch beside the artifact and compares them, with our rule as its comparison function."""

import collections
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from polygraphy.comparator import Comparator
from polygraphy.logger import G_LOGGER

from swin_deploy.artifacts.card import ModelCard
from swin_deploy.errors import RunRefused
from swin_deploy.export.model import Model
from swin_deploy.runners.pytorch import ReferenceRunner
from swin_deploy.runners.runner import Runner
from swin_deploy.spec.arrays import Arrays
from swin_deploy.spec.case import Case
from swin_deploy.spec.report import FLAT_GROUP, Comparison, Report
from swin_deploy.spec.rule import FLAT_ALLOWANCE, Rule
from swin_deploy.spec.sizes import show
from swin_deploy.system.home import without_home
from swin_deploy.system.memory import release_memory
from swin_deploy.verification.agreement import Agreement
from swin_deploy.verification.cases import LARGE_TENSOR_BYTES
from swin_deploy.verification.tally import Tally

Tallies = dict[str, Tally]
"""By output."""


@dataclass(frozen=True)
class Outcome:
    report: Report
    worst_case: Case


class _RuleOverTheRun:
    """polygraphy's comparison function. The rule is about a whole run, so it keeps tallies from case to case."""

    def __init__(self, model: Model, rule: Rule) -> None:
        self._first, self._rule = model.references[0].name, rule
        self._card = model.card
        # The task judges in fp32 too, but only the order of the boxes.
        judge = model.card.judge
        self._by_task = judge != "rule" and rule.precision == "fp16" and not rule.strict
        self._agreement = Agreement(judge) if self._by_task or judge == "boxes" else None
        self.by_reference: dict[str, Tallies] = collections.defaultdict(dict)
        self.by_group: dict[str, Tallies] = collections.defaultdict(dict)
        self.shapes: collections.Counter[str] = collections.Counter()
        self.case = self.worst_case = Case({})
        self._worst_share = -1.0

    def feeds(self, cases: Iterable[Case]) -> Iterator[Any]:
        """polygraphy compares each feed's results before it asks for the next."""
        for self.case in cases:
            self.shapes[_shape(self.case)] += 1
            if self._card.picture_bytes > LARGE_TENSOR_BYTES:
                release_memory()
            yield self.case.feed

    def __call__(self, expected: Any, result: Any) -> dict[str, bool]:
        """Only the outputs that break the rule on this case: polygraphy works out slow statistics of each one here."""
        alone: Tallies = {}
        is_flat, is_first = self.case.role == "flat", expected.runner_name == self._first
        counted_in = [alone] if is_flat else [alone, self.by_reference[expected.runner_name]]
        group = FLAT_GROUP if is_flat else self.case.size
        if group and is_first:
            counted_in.append(self.by_group[group])
        for name, (values, found) in self._paired(dict(expected.items()), dict(result.items()), is_flat).items():
            for tallies in counted_in:
                tallies.setdefault(name, self._new_tally(name)).add(values, found)
        allowance = FLAT_ALLOWANCE if is_flat else 1
        shares = {name: tally.judge(self._rule).share / allowance for name, tally in alone.items()}
        if is_first and max(shares.values(), default=0.0) > self._worst_share:
            self._worst_share, self.worst_case = max(shares.values(), default=0.0), self.case
        return {name: False for name, share in shares.items() if not share <= 1}

    def _new_tally(self, name: str) -> Tally:
        if name in self._card.swin_outputs:
            return Tally(name, "features")
        return Tally(name, self._card.meanings.get(name, "values"), is_limited=not self._by_task)

    def _paired(self, expected: Arrays, results: Arrays, is_flat: bool) -> dict[str, tuple[Any, Any]]:
        if self._agreement:
            own = {name: values for name, values in expected.items() if name not in self._card.swin_outputs}
            # A flat picture is one great tie, so it does not count.
            own, results = (Agreement(self._agreement.judge) if is_flat else self._agreement).add(own, results)
            expected = expected | own
        return {name: (values, results.get(name)) for name, values in expected.items()}

    def comparisons(self) -> tuple[Comparison, ...]:
        by_task = (self._agreement.verdict(),) if self._agreement else ()
        return tuple(
            Comparison(reference, (*(tally.judge(self._rule) for tally in tallies.values()), *by_task))
            for reference, tallies in self.by_reference.items()
            if tallies
        )

    def group_share(self, group: str) -> float | None:
        """None for a NaN or another fault. A group in which a detector finds nothing is left to the whole run."""
        tallies = [tally for tally in self.by_group[group].values() if tally.count or tally.fault]
        if group == FLAT_GROUP:
            # The peak is the whole run's: a flat picture has no class, and so has small logits.
            whole = self.by_reference[self._first]
            tallies = [replace(tally, peak=max(tally.peak, whole.get(tally.name, tally).peak)) for tally in tallies]
        share = max((tally.judge(self._rule).share for tally in tallies), default=0.0)
        if not math.isfinite(share):
            return None
        return share / FLAT_ALLOWANCE if group == FLAT_GROUP else share


def compare(runner: Runner, model: Model, cases: Iterable[Case], rule: Rule) -> Outcome:
    references = [ReferenceRunner(reference, model.card) for reference in model.references]
    judge, fault = _RuleOverTheRun(model, rule), model.fault
    pairs = [(at, len(references)) for at in range(len(references))]
    try:
        # Masked entries overflow polygraphy's statistics.
        with G_LOGGER.verbosity(G_LOGGER.CRITICAL), np.errstate(all="ignore"):
            results = Comparator.run([*references, runner], judge.feeds(cases), streaming=True)
            Comparator.compare_accuracy([results], comparisons=pairs, compare_func=judge)
    except RunRefused as error:
        fault, judge.worst_case = f"It does not run at {_shape(judge.case)}: {error}", judge.case
    absences = [
        f"Not {'always ' if judge.by_reference[found.name] else ''}compared with {found.name}: {found.absence}"
        for found in references
        if found.absence
    ]
    report = Report(
        passed=False,
        rule=rule,
        ran=runner.name,
        shapes=tuple(shape if count == 1 else f"{shape} ({count} times)" for shape, count in judge.shapes.items()),
        comparisons=judge.comparisons(),
        groups={group: judge.group_share(group) for group in judge.by_group},
        fault=fault,
        remarks=without_home((*absences, *model.remarks, *_on_the_whole_model(model.card, rule))),
    )
    return Outcome(replace(report, passed=report.share <= 1), judge.worst_case)


def _on_the_whole_model(card: ModelCard, rule: Rule) -> Iterator[str]:
    yield from card.unconverted
    if card.judge != "rule" and rule.precision == "fp16" and not rule.strict:
        yield (
            f"The task judges the model's outputs, by their {card.judge}: rounding the Swin's outputs to fp16, and "
            "nothing else, already uses half of the rule's limit."
        )
    elif card.judge == "boxes":
        yield "Boxes are compared whatever their order, since a rounding changes that."
    elif card.swin_outputs and rule.precision == "fp16":
        yield "The rule judges the model's outputs too."


def _shape(case: Case) -> str:
    return show(next(iter(case.feed.values())).shape)
