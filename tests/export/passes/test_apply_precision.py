from dataclasses import replace

import onnx
import pytest

from swin_deploy.export.graphs import HALF, SINGLE, Steps
from swin_deploy.export.passes.apply_precision import apply_precision
from swin_deploy.export.passes.flatten_heads import flatten_heads
from swin_deploy.export.rounding import infer_types
from swin_deploy.export.tracing import trace
from swin_deploy.spec.architecture import Output
from tests.export.networks import PADDED, RANGE, assert_runs_as, operations, small_swin

ATTENTION, MLP = "stage1_block2_attention", "stage2_block1_mlp"


@pytest.mark.parametrize("sizes", [PADDED, RANGE], ids=str)
def test_only_the_narrow_steps_of_the_named_parts_become_fp16(sizes):
    model = small_swin(version=2)
    graph = trace(model, sizes)
    assert apply_precision(graph, [ATTENTION, MLP]) == 2
    infer_types(graph)
    steps = Steps(graph)
    assert steps.output(ATTENTION, "windows", "attend").dtype == HALF
    for path in ((ATTENTION, "proj"), (MLP, "fc1"), (MLP, "fc2")):
        types = {node.op: node.outputs[0].dtype for node in steps.nodes(*path)}
        assert (types["MatMul"], types["Add"]) == (HALF, SINGLE)
    for path in ((ATTENTION, "windows", "cosine"), (ATTENTION, "norm"), (MLP,), ("stage1_block1_mlp", "fc1")):
        assert steps.output(*path).dtype == SINGLE
    assert_runs_as(graph, model, [PADDED.usual], 3e-2)


def test_a_part_with_no_narrow_step_is_not_counted():
    graph = trace(small_swin(), PADDED)
    assert apply_precision(graph, ["stem"]) == 0
    assert "Cast" not in operations(graph)


def test_native_attentions_products_are_fp16_and_its_bias_and_softmax_fp32():
    model = small_swin()
    graph = trace(model, PADDED)
    flatten_heads(graph, model, PADDED, [ATTENTION])
    apply_precision(graph, [ATTENTION])
    infer_types(graph)
    nodes = [
        node for node in Steps(graph).nodes(ATTENTION, "windows", "attend") if node.op in ("MatMul", "Add", "Softmax")
    ]
    assert [node.outputs[0].dtype for node in nodes] == [HALF, SINGLE, SINGLE, HALF]


def test_a_piece_that_ends_in_a_merge_hands_on_fp32():
    merge = replace(small_swin().config.stages[1], depth=0)
    model = small_swin(stem=None, stages=(merge,), outputs=(Output("tokens", "tokens", 0),))
    graph = trace(model, RANGE)
    apply_precision(graph, ["stage1_merge"])
    assert (graph.outputs[0].inputs[0].op, graph.outputs[0].inputs[0].attrs["to"]) == ("Cast", onnx.TensorProto.FLOAT)
