import re

import pytest
import safetensors.torch
import torch

import swin_deploy
from swin_deploy.api.describing import describe
from swin_deploy.export.recovery import recover
from swin_deploy.spec.options import LoadOptions
from swin_deploy.spec.precision import PrecisionPlan
from swin_deploy.spec.sizes import SizeRange, default_batches
from tests.families import FAMILIES, groundingdino
from tests.helpers import assert_close, pixels, randomised

# Standard deviations times the root of the fan-in: that of `randomised`, and PyTorch's default.
SWIN_GAIN, HEAD_GAIN = 0.8, 3**-0.5


def seeded(family):
    """The heads' matrices have the scale that PyTorch starts them at.

    At the Swin's larger scale, an untrained head amplifies rounding to the edge of the limit.
    """
    torch.manual_seed(0)
    model = randomised(FAMILIES[family]())
    if family in ("donut", "swin2sr"):
        return model
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1 and not re.search(r"backbone|pixel_level_module\.encoder", name):
                weight.mul_(HEAD_GAIN / SWIN_GAIN)
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_folder_becomes_one_file_and_one_engine(family, tmp_path):
    model = seeded(family)
    model.save_pretrained(tmp_path / "model")
    exported = swin_deploy.export_onnx(tmp_path / "model", tmp_path / "a.onnx")
    x = pixels(3, exported.manifest.sizes.usual)
    with torch.no_grad():
        expected = (model.encoder if family == "donut" else model)(x)
    for name, result in swin_deploy.Predictor(exported)(x.numpy()).items():
        assert_close(result, expected[name])
    built = swin_deploy.build_engine(exported, tmp_path / "a.plan", backend="rtx", max_batch=2)
    assert built.engine.layers.fused_attention >= 8
    network, plan = recover(exported.path, exported.manifest), PrecisionPlan("fp16")
    nodes = [node.op for node in network.graph(plan, network.preferred_choices(plan)).nodes]
    assert nodes.count("attention_half") + nodes.count("window_attention") == 8


@pytest.mark.parametrize("family", ["mask2former", "maskformer", "dpt"])
def test_the_backbone_alone_matches_transformers(family, tmp_path):
    randomised(FAMILIES[family]()).save_pretrained(tmp_path)
    exported = swin_deploy.export_onnx(tmp_path, tmp_path / "a.onnx", output="features", image_size="140x171")
    assert exported.manifest.verification.comparisons[1].reference.startswith("transformers")


def test_mask2former_at_any_size_and_in_an_engine(tmp_path):
    seeded("mask2former").save_pretrained(tmp_path / "model")
    sizes = {"min_image_size": 128, "max_image_size": "160x192", "size_multiple": 32}
    built = swin_deploy.build_engine(tmp_path / "model", tmp_path / "a.plan", backend="rtx", max_batch=2, **sizes)
    assert {"128x128", "128x192", "160x192"} <= built.engine.manifest.verification.groups.keys()
    assert built.engine.layers.fused_attention >= 8


def test_groundingdino_converts():
    model = groundingdino().eval()
    inputs = {"pixel_values": pixels(1, (128, 128)), "input_ids": torch.tensor([[101, 1037, 1012, 102]])}
    with torch.no_grad():
        ours, theirs = (
            found(**inputs).encoder_last_hidden_state_vision for found in (swin_deploy.convert(model), model)
        )
    assert_close(ours, theirs)


def test_groundingdinos_masks_follow_the_prompt_that_is_given(tmp_path):
    def inputs(*ids):
        ids = torch.tensor([ids])
        return {"pixel_values": pixels(1, (128, 128)), "input_ids": ids, "attention_mask": (ids > 0).long()}

    torch.manual_seed(0)
    model = groundingdino().eval()
    exported = swin_deploy.export_onnx(
        model, tmp_path / "a.onnx", example_inputs=inputs(101, 1037, 1012, 102, 0, 0, 0, 0)
    )
    # Two phrases in place of one. 1012 is the full stop between them.
    prompt = inputs(101, 1500, 1501, 1012, 1600, 1012, 102, 0)
    ours = swin_deploy.Predictor(exported)({name: x.numpy() for name, x in prompt.items()})
    with torch.no_grad():
        theirs = model(**prompt)
    assert_close(ours["logits"][..., :7], theirs.logits[..., :7])
    assert_close(torch.tensor(ours["logits"]).sigmoid(), theirs.logits.sigmoid())
    assert_close(ours["pred_boxes"], theirs.pred_boxes)
    # A fresh model's position tables are zero, which must not keep its blocks from fusing.
    built = swin_deploy.build_engine(exported, tmp_path / "a.plan", backend="rtx", max_batch=2)
    assert built.engine.layers.fused_attention == 8


def test_inspect_reads_no_weight(tmp_path):
    FAMILIES["upernet"]().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(safetensors.torch.save({"unread": torch.zeros(1)}))
    text = str(describe(tmp_path, LoadOptions()))
    assert "UperNetForSemanticSegmentation around a Swin, first width 32, depths 2/2/2/2" in text
    assert "Task: segmentation" in text


def test_default_batches_follow_the_largest_tensor():
    sizes = SizeRange.fixed((512, 512))
    assert [default_batches(sizes, size)[2] for size in (0, 150 * 512 * 512 * 4)] == [16, 4]
