"""Anyone's copy of Swin is known by its tensors and its behaviour."""

import math

import pytest
import torch
from torch import nn
from torchvision.models.video.swin_transformer import SwinTransformer3d

import swin_deploy
from swin_deploy import InputError
from swin_deploy.conversion.replacing import convert_and_report
from swin_deploy.conversion.stand_ins import Block, WholeStage
from tests.conversion import copies
from tests.helpers import assert_close, pixels, randomised


def seeded(model):
    randomised(model)
    return model


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [(copies.ToldItsSize, ((8, 12),)), (copies.ToldBothSides, (8, 12)), (copies.BuiltForOneSize, ())],
)
def test_each_way_of_calling_a_block(kind, sizes):
    original, x = seeded(kind(32, 2, shifted=True)), torch.randn(2, 96, 32)
    converted = swin_deploy.convert(original)
    assert isinstance(converted, Block)
    torch.testing.assert_close(converted(x, *sizes), original(x, *sizes), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("mask_value", "learnt"), [(-100.0, -100), (-200.0, -200), (-math.inf, -10_000)])
def test_a_stage_that_makes_the_mask_is_replaced_whole_with_its_masks_value(mask_value, learnt):
    original, x = seeded(copies.Backbone(mask_value)), pixels(2, (37, 50))
    converted = swin_deploy.convert(original)
    assert [(type(stage), stage.swin.config.mask_value) for stage in converted.layers] == [(WholeStage, learnt)] * 2
    for ours, theirs in zip(converted(x), original(x), strict=True):
        assert_close(ours, theirs)


OTHER_NAMES = {
    "norm": "ln",
    "norm1": "ln_a",
    "norm2": "ln_b",
    "attn": "mixer",
    "qkv": "to_qkv",
    "proj": "out",
    "mlp": "ff",
    "reduction": "squeeze",
    "relative_position_bias_table": "positions",
    "relative_position_index": "offsets",
    "window_size": "ws",
    "shift_size": "shift",
}


def renamed(model):
    """Every one of those attributes has its other name, under which the model's code still finds it."""

    def under_other_name(self, name):
        return getattr(self, OTHER_NAMES[name]) if name in OTHER_NAMES else nn.Module.__getattr__(self, name)

    for module in list(model.modules()):
        for store in (vars(module), module._modules, module._parameters, module._buffers):
            if OTHER_NAMES.keys() & store.keys():
                items = [(OTHER_NAMES.get(name, name), value) for name, value in store.items()]
                store.clear()
                store.update(items)
                module.__class__ = type("Renamed", (type(module),), {"__getattr__": under_other_name})
    return model


def test_a_copy_with_names_of_its_own_is_known_by_its_shapes():
    original, x = renamed(seeded(copies.Backbone())), pixels(2, (37, 50))
    assert "layers.0.blocks.0.mixer.to_qkv.weight" in original.state_dict()
    converted = convert_and_report(original)
    assert not converted.unconverted
    assert [type(stage) for stage in converted.model.layers] == [WholeStage] * 2
    for ours, theirs in zip(converted.model(x), original(x), strict=True):
        assert_close(ours, theirs)


def test_a_wrong_guess_from_shapes_is_not_kept():
    original = seeded(copies.Upscaler())
    layers = original.blocks[1]._modules
    # Its norms are now defined in the opposite order to their use.
    layers["norm1"] = layers.pop("norm1")
    converted = convert_and_report(renamed(original))
    assert [isinstance(block, Block) for block in converted.model.blocks] == [True, False]
    assert "under every known rule: blocks.1." in converted.unconverted[0]


def test_a_stage_whose_mask_is_another_stays():
    converted = convert_and_report(seeded(copies.Backbone(mask_value=0.0)))
    (sentence,) = [sentence for sentence in converted.unconverted if "layers.0" in sentence]
    assert "results differ from ours" in sentence
    assert isinstance(converted.model.layers[0], copies.MaskingStage)


def test_a_detection_backbone_at_any_size_with_parts_named_by_their_places(tmp_path):
    model, options = seeded(copies.Backbone()), {"min_image_size": 20, "max_image_size": "64x80"}
    exported = swin_deploy.export_onnx(model, tmp_path / "a.onnx", example_inputs=(pixels(1),), **options)
    for size in ((20, 20), (33, 80), (64, 41)):
        results = swin_deploy.Predictor(exported)(pixels(2, size).numpy())
        for ours, theirs in zip(results.values(), model(pixels(2, size)), strict=True):
            assert_close(ours, theirs)
    parts = [name for island in exported.manifest.islands for name in island.multiplications()]
    assert {"swin2.stage2_merge", "swin3.stage2_block2_mlp"} <= set(parts)


@pytest.mark.parametrize("attention", ["native", "plugin"])
def test_swinirs_widths_get_fused_attention(attention, tmp_path):
    model, options = seeded(copies.Upscaler()), {"example_inputs": (pixels(1, (16, 24)),), "precision": "fp16"}
    exported = swin_deploy.export_onnx(model, tmp_path / "a.onnx", attention=attention, **options)
    if attention == "plugin":
        assert set(exported.manifest.levels.values()) == {"fused"}
        assert swin_deploy.verify(exported, interpret_kernels=True).passed
    else:
        assert swin_deploy.build_engine(exported, tmp_path / "a.plan", backend="rtx").engine.layers.fused_attention == 2


def test_a_block_that_cannot_be_reproduced_stays_and_the_report_names_it(tmp_path):
    model = seeded(copies.Upscaler(depth=4))
    model.blocks[2].mlp.act = nn.Tanh()
    exported = swin_deploy.export_onnx(model, tmp_path / "a.onnx", example_inputs=(pixels(1, (16, 24)),))
    configs = [island.config for island in exported.manifest.islands]
    assert [(found.first_block, found.stages[0].depth, found.first_shifts) for found in configs] == [
        (1, 2, False),
        (4, 1, True),
    ]
    for report in (exported.manifest.verification, swin_deploy.verify(exported)):
        assert report.passed
        assert "under every known rule: blocks.2." in str(report)


@pytest.mark.parametrize("change", [lambda x: x * 1.5, lambda x: x.mul_(1.5)], ids=["anew", "in place"])
def test_a_model_may_change_the_tokens_between_two_blocks(change, tmp_path):
    class Adapted(copies.Upscaler):
        def through(self, block, x, size):
            return change(block(x, size))

    exported = swin_deploy.export_onnx(seeded(Adapted()), tmp_path / "a.onnx", example_inputs=(pixels(1, (16, 24)),))
    assert len(exported.manifest.islands) == 2


def test_a_video_swin_stays_and_is_still_verified(tmp_path):
    model = seeded(SwinTransformer3d([2, 4, 4], 16, [1, 1], [1, 2], [2, 4, 4], num_classes=5))
    exported = swin_deploy.export_onnx(model, tmp_path / "a.onnx", example_inputs=(torch.randn(1, 3, 4, 32, 32),))
    report = swin_deploy.verify(exported)
    assert report.passed
    assert "as in a video or 3-D Swin: features.0.0, features.2.0." in str(report)
    assert swin_deploy.build_engine(exported, tmp_path / "a.plan", backend="rtx").engine.manifest.plan.label == "fp32"


def test_what_was_not_seen_is_refused_at_the_call():
    class WithGain(copies.ToldItsSize):
        def forward(self, x, x_size, gain=1.0):
            return gain * super().forward(x, x_size)

    converted = swin_deploy.convert(seeded(WithGain(32, 2, shifted=True)))
    assert converted(torch.zeros(1, 64, 32), (8, 8), 1.0).shape == (1, 64, 32)
    for gain in (2.0, 0.0):
        with pytest.raises(InputError, match="cannot honour the argument gain"):
            converted(torch.zeros(1, 64, 32), (8, 8), gain)
