import random
import shutil

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
import torch

import swin_deploy
from swin_deploy import InputError
from swin_deploy.artifacts import onnx_files
from swin_deploy.errors import RewriteError
from swin_deploy.export import saving
from swin_deploy.export.graphs import OPSET, Builder, Scope
from swin_deploy.export.network import Network
from swin_deploy.models.seeded import classifier_config, seeded_swin
from swin_deploy.runners.simulated import SimulatedRunner
from swin_deploy.spec.architecture import Stem
from swin_deploy.spec.precision import PrecisionPlan
from swin_deploy.spec.sizes import SizeRange
from swin_deploy.system.onnx_session import Session
from tests.export.networks import MAPS, assert_runs_as, empty_graph, finish
from tests.helpers import assert_close, pixels

FP16 = PrecisionPlan("fp16")


def seeded_network(chance):
    switches = {
        "shift_rule": chance.choice(["fixed", "drop_per_axis", "drop_jointly"]),
        "pad_order": chance.choice(["pad_first", "shift_first"]),
        "stem": Stem(
            3, (4, 4), chance.choice(["crop", "pad"]), position_grid=chance.choice([None, (5, 5)]), resize_position=True
        ),
    }
    return seeded_swin(
        classifier_config(16, (2, 2), chance.choice([2, 3, 4]), chance.choice([1, 2]), 16, outputs=MAPS, **switches)
    )


@pytest.mark.parametrize("seed", range(10))
def test_static_and_dynamic_graphs_match_at_seeded_sizes(seed):
    chance = random.Random(seed)
    model = seeded_network(chance)
    window = model.config.stages[0].window[0]
    sides = [
        4 * tokens + chance.randrange(4) for tokens in (window - 1, window, window + 1, 2 * window, 4 * window, 11)
    ]
    sizes = [(side, chance.choice(sides)) for side in sides]
    for network, tried in (
        (Network.of(model, SizeRange((4, 4), (32, 32), (80, 80))), sizes),
        (Network.of(model, SizeRange.fixed(sizes[seed % 6])), [sizes[seed % 6]]),
    ):
        assert_runs_as(network.graph(PrecisionPlan(), {}), model, tried)
        assert_runs_as(network.graph(FP16, {}), model, tried[:2], 3e-2)
        strict = PrecisionPlan("fp16", dict.fromkeys(model.parts(), "split"))
        assert_runs_as(network.graph(strict, network.preferred_choices(strict)), model, tried[:2])


def test_a_size_outside_the_range_returns_no_numbers(small, tmp_path):
    session = Session(swin_deploy.export_onnx(small, tmp_path / "a.onnx", min_image_size=40, max_image_size=80).path)
    assert session({"pixel_values": pixels(1, (40, 80)).numpy()})["logits"].shape == (1, 10)
    for size in ((39, 64), (64, 81), (32, 100)):
        with pytest.raises(InputError, match="picture size must be 40x40 to 80x80"):
            session({"pixel_values": pixels(1, size).numpy()})


def test_a_large_map_stores_only_the_distinct_masks():
    model = seeded_swin(classifier_config(32, (2,)))
    network = Network.of(model, SizeRange.fixed((784, 1040)))
    graph = network.graph(PrecisionPlan(), {})
    assert len(saving.to_model(graph).SerializeToString()) < 4e6
    with SimulatedRunner(graph, ()) as run:
        assert_close(run({"pixel_values": (x := pixels(1, (784, 1040))).numpy()})["logits"], model(x))


def test_a_missed_match_is_an_error():
    model, sizes = seeded_swin(classifier_config(32, (2,))), SizeRange.fixed((56, 56))
    network = Network.of(model, sizes)
    for node in network.islands[0].standard_graph.nodes:
        if node.scope == Scope("stage1_block2_attention", ("proj",)):
            node.scope = Scope("elsewhere", ("proj",))
    with pytest.raises(RewriteError, match="place_kernels matched 4 places, and expected 5"):
        network.graph(FP16, network.preferred_choices(FP16))


def test_simulation_rounds_and_overflows_as_fp16_does():
    graph = gs.Graph(inputs=[gs.Variable("x", np.float32, [2])], opset=OPSET)
    add = Builder(graph, "test")
    x = add("Cast", graph.inputs[0], to=onnx.TensorProto.FLOAT16)
    graph.outputs = [add("Cast", add("Div", add("Mul", x, x), x), to=onnx.TensorProto.FLOAT)]
    graph.outputs[0].dtype = np.dtype(np.float32)
    with SimulatedRunner(graph, ()) as run:
        (result,) = run({"x": np.array([1000, 1.0003], np.float32)}).values()
    assert result.tolist() == [np.inf, 1.0]


@pytest.mark.parametrize("attention", ["native", "plugin"])
def test_v2_stays_finite_on_padded_maps_with_its_scale_at_the_cap(attention):
    model = seeded_swin(classifier_config(32, (2, 2), 4, 2, outputs=MAPS))
    for name, weight in model.named_parameters():
        if name.endswith("cosine.scale"):
            weight.fill_(100)
    network = Network.of(model, SizeRange.fixed((37, 50)))
    with SimulatedRunner(
        network.graph(FP16, network.preferred_choices(FP16) if attention == "plugin" else {}), ()
    ) as run:
        for x in (pixels(1, (37, 50)), torch.zeros(1, 3, 37, 50)):
            assert all(np.isfinite(result).all() for result in run({"pixel_values": x.numpy()}).values())


def test_external_data_survives_a_move_and_a_second_export(small, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "MAX_INLINE_BYTES", 1000)
    swin_deploy.export_onnx(small, tmp_path / "here" / "a.onnx", output="embedding")
    exported = swin_deploy.export_onnx(small, tmp_path / "here" / "a.onnx")
    assert [path.name for path in (tmp_path / "here").glob("*.data")] == [exported.manifest.external_data]
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert swin_deploy.verify(tmp_path / "there" / "a.onnx").passed


def test_uint8_input_gives_the_same_logits(small, small_onnx, tmp_path):
    raw = swin_deploy.Predictor(swin_deploy.export_onnx(small, tmp_path / "raw.onnx", input_format="uint8"))
    assert str(raw.manifest.inputs[0]) == "pixel_values uint8 [batch, 64, 64, 3]"
    pictures = swin_deploy.pictures.picture_files(None)
    assert_close(raw(pictures)["logits"], swin_deploy.Predictor(small_onnx)(pictures)["logits"], 1e-5)


def test_a_session_keeps_its_own_copy_of_weights_from_memory():
    graph, weight = empty_graph([1, 64]), np.ones((64, 64), np.float32)
    add = Builder(graph, "part")
    finish(graph, add("Add", add("MatMul", graph.inputs[0], weight), weight))
    model, weights = saving.apart_from_weights(graph)
    assert model.ByteSize() < 1000
    session = Session((model, weights), optimise=False)
    weight[:] = 0
    (result,) = session({"x": np.ones((1, 64), np.float32)}).values()
    assert (result == 65).all()
