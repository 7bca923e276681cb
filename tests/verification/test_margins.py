import pytest

from swin_deploy.planning.margins import AMPLE, NEEDED, excess
from swin_deploy.spec.report import FLAT_GROUP, Comparison, OutputError, Report
from swin_deploy.spec.rule import FLAT_ALLOWANCE, LARGEST, MEAN, Rule


@pytest.mark.parametrize(
    ("mean", "largest", "flat", "needed", "ample"),
    [
        (0.65, 0.4, 0.5, True, True),
        (0.85, 0.4, 0.5, True, False),
        (0.65, 0.5, 0.5, True, False),
        (0.9, 0.4, 0.5, False, False),
        (0.65, 0.8, 0.5, False, False),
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
