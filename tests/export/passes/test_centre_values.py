import numpy as np
import pytest
import torch

from swin_deploy.export.graphs import HALF, Steps
from swin_deploy.export.network import Network
from swin_deploy.export.passes.centre_values import centre_values
from swin_deploy.export.passes.window_order import parts_to_order, window_order
from swin_deploy.export.rounding import infer_types
from swin_deploy.export.tracing import trace
from swin_deploy.spec.precision import PrecisionPlan
from tests.export.networks import PADDED, RANGE, WHOLE_WINDOWS, assert_runs_as, names_of, run, small_swin

FIRST = "stage1_block1_attention"


@pytest.mark.parametrize("sizes", [WHOLE_WINDOWS, PADDED, RANGE], ids=str)
@pytest.mark.parametrize("version", [1, 2])
def test_the_result_is_the_same_with_shifts_and_padding(version, sizes):
    model = small_swin(version=version)
    graph = trace(model, sizes)
    if not sizes.dynamic:
        window_order(graph, model, sizes.usual, parts_to_order(model))
    assert centre_values(graph, model, names_of(model, "attention")) == 4
    assert_runs_as(graph, model, [sizes.usual, PADDED.usual] if sizes.dynamic else [sizes.usual])


@pytest.mark.parametrize("sizes", [WHOLE_WINDOWS, RANGE], ids=str)
def test_a_smooth_picture_loses_next_to_nothing_and_the_products_stay_fp16(sizes):
    model = small_swin()
    network, wide = Network.of(model, sizes), dict.fromkeys(model.parts(), "fp32")
    x = torch.tensor([0.3, -1.1, 1.7])[:, None, None] + torch.linspace(0, 0.05, 64).expand(1, 3, 64, 64)
    plain, centred = (network.graph(PrecisionPlan("fp16", wide | {FIRST: mode}), {}) for mode in ("fp16", "centred"))
    errors = [np.abs(run(graph, x)[0] - model(x)["stage1"].numpy()).mean() for graph in (plain, centred)]
    assert errors[1] < errors[0] / 10
    infer_types(centred)
    products = [node for node in Steps(centred).nodes(FIRST) if node.op == "MatMul" and "centring" not in node.scope]
    assert [node.outputs[0].dtype for node in products] == [HALF] * 6
