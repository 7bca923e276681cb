import pytest

from swin_deploy.planning.margins import AMPLE, NEEDED, excess, first_with_outliers
from swin_deploy.spec.report import FLAT_GROUP, Comparison, OutputError, Report
from swin_deploy.spec.rule import FLAT_ALLOWANCE, LARGEST, MEAN, Rule


@pytest.mark.parametrize(
    ("mean", "largest", "flat", "needed", "ample"),
    [
        (0.65, 0.4, 0.5, True, True),
        (0.85, 0.4, 0.5, True, False),
        (0.65, 0.58, 0.5, True, False),
        (0.9, 0.4, 0.5, False, False),
        (0.65, 0.65, 0.5, False, False),
        # Flat pictures have no say until they exceed their allowance.
        (0.65, 0.4, 4.9, True, True),
        (0.65, 0.4, 5.1, False, False),
    ],
)
def test_which_shares_of_the_limits_leave_a_margin(mean, largest, flat, needed, ample):
    measures = {MEAN: mean, LARGEST: largest}
    output = OutputError("out", largest, mean, measures, limits=dict.fromkeys(measures, 1.0))
    report = Report(
        True, Rule("fp16"), "a graph", (), (Comparison("PyTorch", (output,)),), {FLAT_GROUP: flat / FLAT_ALLOWANCE}
    )
    assert [excess(report, {"out": 10**6}, margins) <= 1 for margins in (NEEDED, AMPLE)] == [needed, ample]


@pytest.mark.parametrize(
    ("largest", "feature_maps", "strict", "found"),
    [(0.45, ["out"], False, True), (0.3, ["out"], False, False), (0.7, [], False, False), (0.7, ["out"], True, False)],
)
def test_only_a_feature_maps_largest_error_shows_outliers(largest, feature_maps, strict, found):
    output = OutputError("out", largest, 0.1, {LARGEST: largest}, limits={LARGEST: 1.0})
    report = Report(True, Rule("fp16", strict=strict), "a graph", (), (Comparison("PyTorch", (output,)),), {})
    assert first_with_outliers(report, feature_maps) == ("out" if found else None)
