import pytest

from swin_deploy.export.passes.spare_stream import spare_stream
from swin_deploy.export.passes.window_order import parts_to_order, window_order
from swin_deploy.export.tracing import trace
from swin_deploy.spec.architecture import Output
from tests.export.networks import MAPS, PADDED, WHOLE_WINDOWS, assert_runs_as, small_swin

POOLED = (Output("embedding", "embedding", 1),)
TOKENS = Output("first", "tokens", 0), Output("last", "tokens", 1)


@pytest.mark.parametrize("sizes", [WHOLE_WINDOWS, PADDED], ids=str)
@pytest.mark.parametrize(
    ("version", "outputs", "spared"), [(1, POOLED, 2), (1, MAPS, 1), (1, TOKENS, 1), (2, POOLED, 0)]
)
def test_the_result_is_the_same_and_a_stage_that_is_an_output_keeps_its_stream(version, outputs, spared, sizes):
    model = small_swin(version=version, outputs=outputs)
    graph, names = trace(model, sizes), parts_to_order(model)
    window_order(graph, model, sizes.usual, names)
    assert spare_stream(graph, model, sizes.usual, names) == spared
    assert_runs_as(graph, model, [sizes.usual])
