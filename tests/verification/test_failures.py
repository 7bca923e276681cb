"""Verification can fail, and says where."""

import shutil

import numpy as np
import onnx
import pytest

import swin_deploy
from swin_deploy import InputError, VerificationError
from swin_deploy.spec.report import Comparison, OutputError, Report
from swin_deploy.spec.rule import LARGEST, MEAN, Rule
from swin_deploy.timing.stock import stock_export
from swin_deploy.verification.diagnosis import _advice
from swin_deploy.verification.tally import Tally
from tests.helpers import change_weights, edited, pixels, small_timm


def freeze_batch(graph):
    shape = next(node.input[1] for node in graph.node if node.op_type == "Reshape")
    change_weights(lambda weight: weight.name == shape, lambda values: np.where(values == -1, 2, values))(graph)


wrong_mask = change_weights(lambda weight: len(weight.dims) == 5, lambda bias: np.where(bias < -50, bias + 100, bias))
one_nan = change_weights(lambda weight: weight.name == "stage2_block1_mlp.fc1.bias", lambda bias: bias * np.nan)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (freeze_batch, "does not run at 3x3x64x64"),
        (wrong_mask, "First to diverge: stage1_block2_attention"),
        (one_nan, "First to diverge: stage2_block1_mlp, which gives a NaN"),
    ],
)
def test_faults_are_caught_and_build_no_engine(fault, said, small_onnx, tmp_path):
    broken = edited(small_onnx, tmp_path / "broken.onnx", fault)
    report = swin_deploy.verify(broken)
    assert not report.passed
    assert said in str(report)
    with pytest.raises(VerificationError):
        swin_deploy.build_engine(broken, tmp_path / "broken.plan", backend="rtx")
    assert not (tmp_path / "broken.plan").exists()


def test_a_failed_export_leaves_the_earlier_file(small, small_onnx, tmp_path):
    target = shutil.copy(small_onnx, tmp_path / "a.onnx")
    with pytest.raises(VerificationError):
        swin_deploy.export_onnx(small, target, tolerance=1e-9)
    assert target.read_bytes() == small_onnx.read_bytes()
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


def test_the_advice_after_an_fp32_failure_by_rounding_works(small_onnx):
    report = swin_deploy.verify(small_onnx, tolerance=1e-7)
    assert not report.passed
    assert "--precision fp32" not in report.diagnosis
    advised = float(report.diagnosis.rpartition("--tolerance ")[2].rstrip("."))
    assert swin_deploy.verify(small_onnx, tolerance=advised).passed


@pytest.mark.parametrize(
    ("mean", "said"), [(0.7, "rounding adds up, most of all in last"), (1.5, "check that --source")]
)
def test_a_few_stray_values_are_not_blamed_on_the_source(mean, said):
    output = OutputError("out", 1.2, mean, {LARGEST: 1.2, MEAN: mean}, limits={LARGEST: 1.0, MEAN: 1.0})
    report = Report(False, Rule("fp16"), "a graph", (), (Comparison("PyTorch", (output,)),), {})
    assert said in _advice({"first": 5e-4, "last": 1e-2}, report)


def test_the_plot_shows_every_part(small_onnx, tmp_path):
    report = swin_deploy.verify(small_onnx, plot=tmp_path / "depth.png")
    assert len(report.error_by_depth) == 11
    assert max(report.error_by_depth.values()) < 1e-5
    assert (tmp_path / "depth.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("output", ["logits", "features"])
def test_every_part_of_an_fp16_graph_is_found_in_its_own_layout(output, small, tmp_path):
    exported = swin_deploy.export_onnx(small, tmp_path / "a.onnx", precision="fp16", output=output)
    errors = swin_deploy.verify(exported, plot=tmp_path / "depth.png").error_by_depth
    assert len([name for name in errors if name.startswith("stage")]) == 9
    assert max(errors.values()) < 2e-3


def test_a_file_outlives_its_source(small, tmp_path):
    source = shutil.copytree(small, tmp_path / "source")
    plain, narrow = (
        swin_deploy.export_onnx(source, tmp_path / f"{kind}.onnx", precision=kind) for kind in ("fp32", "fp16")
    )
    shutil.rmtree(source)
    assert swin_deploy.verify(plain).passed
    with pytest.raises(InputError, match="--source"):
        swin_deploy.verify(narrow)
    assert swin_deploy.verify(narrow, source=small).passed
    with pytest.raises(InputError, match="changed after it was exported"):
        swin_deploy.verify(edited(plain.path, tmp_path / "changed.onnx", one_nan))


def test_a_file_does_not_spell_out_the_home_folder(small, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "config.yaml").write_text("image_size: 32")
    source = shutil.copytree(small, tmp_path / "source")
    exported = swin_deploy.export_onnx(source, tmp_path / "a.onnx", precision="fp16", config=tmp_path / "config.yaml")
    assert str(tmp_path).encode() not in exported.path.read_bytes()
    assert swin_deploy.verify(exported).passed


def test_another_exporters_file_is_judged_against_its_source(small, tmp_path):
    stock_export(small_timm(), pixels(2), tmp_path / "stock.onnx", dynamo=False)
    assert swin_deploy.verify(tmp_path / "stock.onnx", source=small).passed
    stock_export(small_timm().half(), pixels(2).half(), tmp_path / "half.onnx", dynamo=False)
    assert not swin_deploy.verify(tmp_path / "half.onnx", source=small, tolerance=1e-5).passed


def test_a_newer_format_is_refused_by_name(small_onnx, tmp_path):
    model = onnx.load(small_onnx)
    onnx.helper.set_model_props(model, {"swin_deploy": '{"format": 99}'})
    onnx.save(model, tmp_path / "new.onnx")
    with pytest.raises(InputError, match="format 99"):
        swin_deploy.verify(tmp_path / "new.onnx")


@pytest.mark.parametrize(
    ("rule", "meaning", "limits"),
    [
        (Rule("fp32"), "scores", [4e-4]),
        (Rule("fp16"), "scores", [8e-3, 2e-3]),
        (Rule("fp16"), "values", [8e-3, 2e-3]),
        (Rule("fp16"), "features", [0.12, 2e-3]),
        (Rule("fp16", strict=True), "scores", [2e-3]),
        (Rule("fp16", tolerance=1e-2), "scores", [8e-2, 2e-2]),
        (Rule("int8"), "scores", [0.12, 0.01]),
    ],
)
@pytest.mark.parametrize("shape", [(2, 2), (1, 1, 2, 2)])
def test_the_limits_for_a_peak_of_four_and_a_scale_of_two(rule, meaning, limits, shape):
    tally, reference = Tally("logits", meaning), np.reshape([4.0, 0, 0, 0], shape)
    tally.add(reference, reference)
    assert list(tally.judge(rule).limits.values()) == pytest.approx(limits)
