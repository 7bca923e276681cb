import onnx
import onnxruntime
import pytest
import torch

import swin_deploy
from swin_deploy import InputError
from swin_deploy.api.evaluating import class_of, evaluate
from tests.helpers import crops, save_timm, small_timm


@pytest.mark.parametrize(("attention", "modes"), [("native", {"centred", "fp32"}), ("plugin", {"split"})])
def test_a_tight_tolerance_widens_some_parts_and_holds_on_other_pictures(attention, modes, small, tmp_path):
    options = {"precision": "fp16", "attention": attention}
    assert not swin_deploy.export_onnx(small, tmp_path / "a.onnx", **options).manifest.plan.widened
    exported = swin_deploy.export_onnx(small, tmp_path / "a.onnx", tolerance=1.5e-4, **options)
    assert set(exported.manifest.plan.widened.values()) == modes
    assert sum(mode != "centred" for mode in exported.manifest.plan.widened.values()) < 9
    assert swin_deploy.verify(exported, tolerance=1.5e-4, images=crops(tmp_path / "unseen", 12)).passed


@pytest.mark.parametrize("attention", ["native", "plugin"])
def test_only_the_part_that_overflows_is_widened(attention, tmp_path):
    model = small_timm()
    with torch.no_grad():
        mlp = model.layers[1].blocks[0].mlp
        mlp.fc1.weight *= 4e4
        mlp.fc2.weight /= 4e4
    exported = swin_deploy.export_onnx(
        save_timm(model, tmp_path), tmp_path / "a.onnx", precision="fp16", attention=attention
    )
    assert exported.manifest.plan.widened == {"stage2_block1_mlp": "fp32"}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("version", "output"), [(1, "logits"), (2, "logits"), (1, "features"), (2, "features")])
def test_plans_hold_with_a_tenfold_head_v2_and_features(version, output, strict, tmp_path):
    model = small_timm(version)
    model.head.fc.weight.data *= 10
    options = {"precision": "fp16", "attention": "plugin", "output": output, "strict": strict}
    exported = swin_deploy.export_onnx(save_timm(model, tmp_path), tmp_path / "a.onnx", **options)
    report = swin_deploy.verify(exported, images=crops(tmp_path / "unseen", 8))
    assert report.passed
    assert report.rule.strict == strict


def test_plugins_meet_the_fp32_rule_in_split_fp16(small, tmp_path):
    exported = swin_deploy.export_onnx(small, tmp_path / "a.onnx", attention="plugin")
    assert list(exported.manifest.plan.widened.values()) == ["split"] * 9
    report = swin_deploy.verify(exported)
    assert (report.passed, report.rule.precision) == (True, "fp32")


def test_the_real_kernels_run_a_whole_plugin_graph(tmp_path):
    source = save_timm(small_timm(img_size=20), tmp_path, img_size=20)
    exported = swin_deploy.export_onnx(source, tmp_path / "a.onnx", precision="fp16", attention="plugin")
    report = swin_deploy.verify(exported, interpret_kernels=True, images=crops(tmp_path / "unseen", 1))
    assert report.passed
    assert "their compiled PTX for sm_" in report.ran


def test_int8(small, tmp_path):
    with pytest.raises(InputError, match="at least 32"):
        swin_deploy.export_onnx(small, tmp_path / "a.onnx", precision="int8", images=crops(tmp_path / "few", 31))
    exported = swin_deploy.export_onnx(
        small, tmp_path / "a.onnx", precision="int8", images=crops(tmp_path / "many", 36)
    )
    graph, plan = onnx.load(exported.path).graph, exported.manifest.plan
    weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    assert sum(weight.dtype == "int8" and weight.ndim == 2 for weight in weights.values()) == len(plan.int8_layers) > 12
    assert not any(weights[node.input[2]].any() for node in graph.node if node.op_type == "DequantizeLinear")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(exported.path, options, ["CPUExecutionProvider"])
    really = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    assert really.count("MatMulIntegerToFloat") == len(plan.int8_layers)
    assert swin_deploy.verify(exported, images=crops(tmp_path / "unseen", 8, seed=1)).passed
    assert swin_deploy.build_engine(exported, tmp_path / "a.plan", backend="rtx").engine.manifest.plan == plan


def test_evaluate_counts_hits_beside_pytorch(small_onnx, tmp_path):
    pictures = sorted(crops(tmp_path / "all", 8).iterdir())
    for at, found in enumerate(swin_deploy.Predictor(small_onnx).predict(pictures, top_k=10)):
        folder = tmp_path / "classes" / found.labels[(0, 0, 3, 9)[at % 4]].label.upper().replace(" ", "_")
        folder.mkdir(parents=True, exist_ok=True)
        pictures[at].rename(folder / pictures[at].name)
    (folder / "broken.jpg").write_text("no picture")
    result = evaluate(small_onnx, tmp_path / "classes")
    assert (result.pictures, result.artifact.top1, result.artifact.top5, result.top1_agreement) == (8, 0.5, 0.75, 1)
    assert result.pytorch == result.artifact
    assert "broken.jpg" in result.unreadable[0]


def test_class_folders_by_synset_or_name():
    labels = list(swin_deploy.labels.imagenet().values())
    assert [class_of(name, labels, 1000) for name in ("n01443537", "Goldfish", "great_white_shark")] == [1, 1, 2]
    with pytest.raises(InputError, match="several labels"):
        class_of("crane", ["crane, bird", "crane, machine"], 2)


@pytest.mark.parametrize(("attention", "modes"), [("native", {"stage1_block1_attention": "centred"}), ("plugin", {})])
def test_a_native_backbone_is_centred_and_stays_fused_and_in_fp16(attention, modes, small, tmp_path):
    options = {"precision": "fp16", "output": "features", "attention": attention}
    exported = swin_deploy.export_onnx(small, tmp_path / "a.onnx", **options)
    assert exported.manifest.plan.widened == modes
    assert exported.manifest.plan.fp16_share > 0.95
    if attention == "native":
        assert swin_deploy.build_engine(exported, tmp_path / "a.plan", backend="rtx").engine.layers.fused_attention == 4
