"""The real pretrained Swin-T."""

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from PIL import Image

import swin_deploy
from benchmarks.traffic import plugin_traffic
from swin_deploy.pictures import picture_files
from swin_deploy.timing.stock import stock_export
from tests.helpers import HUB_SWIN_T, SWIN_T, crops


@pytest.mark.parametrize("source", [SWIN_T, HUB_SWIN_T])
def test_fp32_matches_the_librarys_whole_pipeline(source, tmp_path):
    exported = swin_deploy.export_onnx(source, tmp_path / "a.onnx")
    onnx.checker.check_model(exported.path, full_check=True)
    nodes = [node.op_type for node in onnx.load(exported.path).graph.node]
    assert len(nodes) <= 350
    assert not {"Shape", "Where", "ScatterND"} & set(nodes)
    pictures = [Image.open(file).convert("RGB") for file in picture_files(None)[:7]]
    with torch.no_grad():
        if source == SWIN_T:
            model = timm.create_model(f"hf-hub:{source}", pretrained=True).eval()
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            expected = model(torch.stack([transform(picture) for picture in pictures]))
        else:
            inputs = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")(
                pictures, return_tensors="pt"
            )
            expected = transformers.AutoModelForImageClassification.from_pretrained(source)(**inputs).logits
    predictor = swin_deploy.Predictor(exported, batch=7)
    for batch in (1, 3, 7):
        assert np.abs(predictor(pictures[:batch])["logits"] - expected[:batch].numpy()).max() < 1e-4


def test_the_native_engine_fuses_every_block_and_moves_little(tmp_path):
    record = swin_deploy.build_engine(SWIN_T, tmp_path / "a.plan", backend="rtx", min_batch=32, max_batch=32).engine
    assert not record.manifest.plan.widened
    assert record.layers.fused_attention == 12
    assert record.layers.kernels <= 96
    assert record.layers.tensor_bytes / 32 <= 100e6


def test_the_default_plugin_graph_passes_on_other_pictures_and_moves_little(tmp_path):
    exported = swin_deploy.export_onnx(SWIN_T, tmp_path / "a.onnx", precision="fp16", attention="plugin")
    assert not exported.manifest.plan.widened
    assert swin_deploy.verify(exported, images=crops(tmp_path / "unseen", 8)).passed
    compiled = swin_deploy.verify(exported, interpret_kernels=True)
    assert compiled.passed
    assert "their compiled PTX" in compiled.ran
    kernels, moved = plugin_traffic(exported.path)
    assert kernels <= 75
    assert moved <= 60e6


def test_a_stock_fp16_export_fails_the_default_rule(tmp_path):
    model = timm.create_model(f"hf-hub:{SWIN_T}", pretrained=True).eval().half()
    stock = stock_export(model, torch.zeros(2, 3, 224, 224).half(), tmp_path / "stock.onnx", dynamo=True)
    report = swin_deploy.verify(stock.path, source=SWIN_T)
    (logits,) = report.comparisons[0].outputs
    assert (report.passed, report.rule.precision, report.fault) == (False, "fp16", None)
    assert 1e-3 < logits.mean < 1e-2
