import pytest

from swin_deploy.export.network import Network
from swin_deploy.models.seeded import classifier_config, seeded_swin
from swin_deploy.planning.costs import added_times, affordable, cheapest
from swin_deploy.planning.sensitivity import sample
from swin_deploy.spec.sizes import SizeRange
from tests.helpers import pixels


@pytest.mark.parametrize(
    ("factor", "chosen"), [(0.8, ["merge"]), (0.5, ["merge", "mlp"]), (0.1, ["merge", "mlp", "rest"])]
)
def test_parts_widen_by_the_error_removed_for_their_time(factor, chosen):
    errors, times = {"mlp": 5.0, "merge": 4.0, "rest": 1.0}, {"mlp": 4, "merge": 1, "rest": 4}
    assert cheapest(errors, times, factor) == chosen


@pytest.mark.parametrize(("budget", "chosen"), [(0, "a"), (3, "ac"), (6, "ab"), (7, "abc")])
def test_a_budget_is_filled_in_the_order_of_rank(budget, chosen):
    assert affordable("abc", {"a": 1, "b": 4, "c": 2}, budget) == list(chosen)


@pytest.mark.parametrize(("mode", "slower"), [("fp32", "attention"), ("split", "mlp")])
def test_an_attention_that_is_no_longer_fused_costs_more_than_its_arithmetic(mode, slower):
    network = Network.of(seeded_swin(classifier_config(depths=(2,))), SizeRange.fixed((224, 224)))
    modes = {"stage1_block1_attention": mode, "stage1_block1_mlp": mode}
    times = added_times(network, network.islands[0].info.multiplications(), modes)
    assert max(times, key=times.get) == f"stage1_block1_{slower}"


@pytest.mark.parametrize(("accepts", "shape"), [("any", (2, 3, 224, 224)), ("whole_windows", (1, 3, 320, 320))])
def test_parts_are_ranked_on_a_cut_that_the_model_takes(accepts, shape):
    model = seeded_swin(classifier_config(32, (2, 2), 5, accepts=accepts))
    feed = {"pixel_values": pixels(3, (320, 320)).numpy()}
    assert sample(Network.of(model, SizeRange.fixed((320, 320))), feed)["pixel_values"].shape == shape
