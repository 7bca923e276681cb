"""How much of a limit the choosing pictures may use, so that the held-out ones pass too."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from swin_deploy.spec.report import FLAT_GROUP, Report
from swin_deploy.spec.rule import LARGEST, MEAN, Rule


@dataclass(frozen=True)
class Margins:
    """Shares of each limit. The single worst value varies far more from one picture to the next than a mean does."""

    mean: float
    largest: float


NEEDED = Margins(mean=0.88, largest=0.6)
AMPLE = Margins(mean=0.7, largest=0.55)
"""Worth a remedy that costs little."""
STRICT_MARGIN = 0.4
# Of the limit on a feature map's largest error. The published Swin-T stays below this, and Swin-B does not.
OUTLIER_SHARE = 0.4
# Three standard errors of the difference between two means of n rounding errors are this over the root of n.
_SAMPLING_SPREAD = 3.2


def excess(report: Report, value_counts: Mapping[str, int], margins: Margins) -> float:
    """Above 1 where the pictures lack the margin, or the flat guard fails."""
    return max(_excesses(report, value_counts, margins))


def first_with_outliers(report: Report, feature_maps: Collection[str]) -> str | None:
    """The map in which a few tokens start to amplify their errors. Rounding by itself stays far below that limit."""
    if report.rule.strict or report.rule.precision != "fp16":
        return None
    for output in report.comparisons[0].outputs:
        is_judged = output.name in feature_maps and not output.fault
        if is_judged and output.measures[LARGEST] > OUTLIER_SHARE * output.limits[LARGEST]:
            return output.name
    return None


def _excesses(report: Report, value_counts: Mapping[str, int], margins: Margins) -> Iterator[float]:
    used = []
    for output in report.comparisons[0].outputs:
        if output.fault and value_counts[output.name]:
            yield math.inf
        for measure, limit in output.limits.items():
            used.append(_margin(measure, report.rule, value_counts[output.name], margins))
            yield output.measures[measure] / limit / used[-1]
    for group, share in report.groups.items():
        margin = 1.0 if group == FLAT_GROUP else max(used, default=1.0)
        yield math.inf if share is None else share / margin
    # An output with no values is the verdict's to refuse: no wider plan would give it any.
    yield 0.0


def _margin(measure: str, rule: Rule, values: int, margins: Margins) -> float:
    if rule.strict or rule.precision == "fp32":
        return STRICT_MARGIN
    if measure != MEAN:
        return margins.largest
    return min(max(1 - _SAMPLING_SPREAD / math.sqrt(values), STRICT_MARGIN), margins.mean)
