"""Every stage's feature map against the libraries themselves."""

import json
import random

import numpy as np
import pytest
import torch
import transformers
from torchvision.models import swin_transformer as torchvision_swin

import swin_deploy
from tests.helpers import FIXTURES, assert_close, pixels, randomised, save_timm, small_timm

SIZES = [(64, 64), (72, 100), (61, 83), (32, 90)]


def assert_maps(ours, theirs):
    assert len(ours) == len(theirs)
    for mine, expected in zip(ours.values(), theirs, strict=True):
        assert_close(mine, expected)


@pytest.mark.parametrize("folder", sorted(path.parent for path in FIXTURES.glob("*/case.json")), ids=lambda f: f.name)
def test_formats_that_pip_cannot_supply(folder):
    case, expected = json.loads((folder / "case.json").read_text()), np.load(folder / "expected.npz")
    for height, width in case["sizes"]:
        model = swin_deploy.load(folder / "checkpoint.pth", dialect=case["dialect"], image_size=(height, width))
        x = np.random.default_rng(height * 10000 + width).standard_normal((2, 3, height, width), dtype=np.float32)
        outputs = model.outputs(torch.from_numpy(x))
        assert list(outputs) == case["outputs"]
        for name, result in outputs.items():
            # This V2's temperatures are near the cap, which multiplies fp32's own rounding by 100.
            assert_close(result, expected[f"{height}x{width}/{name}"], 1e-3 if folder.name.endswith("v2") else 1e-4)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("size", SIZES)
def test_timm(version, size, tmp_path):
    theirs, x = small_timm(version, img_size=size), pixels(2, size)
    ours = swin_deploy.load(save_timm(theirs, tmp_path, img_size=size), output="features")
    assert_maps(ours(x), theirs.forward_intermediates(x, intermediates_only=True))
    assert_close(swin_deploy.load(tmp_path)(x), theirs(x))
    assert_close(
        swin_deploy.load(tmp_path, output="embedding")(x), theirs.forward_head(theirs.forward_features(x), True)
    )


def test_timm_with_one_channel_and_a_window_for_each_stage(tmp_path):
    theirs, x = small_timm(in_chans=1, window_size=[(4, 4), (2, 8)]), pixels(2, channels=1)
    assert_close(swin_deploy.load(save_timm(theirs, tmp_path, window_size=[(4, 4), (2, 8)]))(x), theirs(x))


def test_a_new_window_resizes_the_bias_as_timm_does(small):
    theirs, x = small_timm(), pixels(2, (96, 96))
    theirs.set_input_size((96, 96), window_size=(6, 6))
    assert_close(swin_deploy.load(small, image_size=96, window_size=6)(x), theirs(x))


def torchvision_model(version, window, depths=(2, 2)):
    second = {"block": torchvision_swin.SwinTransformerBlockV2, "downsample_layer": torchvision_swin.PatchMergingV2}
    arguments = [4, 4], 16, list(depths), [1, 2], [window, window]
    return randomised(torchvision_swin.SwinTransformer(*arguments, num_classes=5, **second if version == 2 else {}))


def torchvision_maps(model, x):
    return [model.features[:end](x).permute(0, 3, 1, 2) for end in (2, 4)]


def test_torchvision_over_seeded_configs_and_sizes(tmp_path):
    """Each remainder of the window, on maps smaller than it, equal to it and one larger, and not square."""
    chance = random.Random(0)
    for window in (2, 3, 4, 7):
        for rows in range(1, 2 * window + 2):
            size = 4 * rows + chance.randrange(4), 4 * chance.choice([window - 1, window, window + 1, 3 * window + 1])
            theirs = torchvision_model(chance.choice([1, 2]), window, (chance.choice([1, 2, 3]), 2))
            torch.save(theirs.state_dict(), tmp_path / "model.pth")
            x = pixels(2, size)
            ours = swin_deploy.load(tmp_path / "model.pth", image_size=size, output="features")
            assert_maps(ours(x), torchvision_maps(theirs, x))


def transformers_config(version, **changes):
    kind = transformers.SwinConfig if version == 1 else transformers.Swinv2Config
    return kind(
        **{"image_size": 64, "embed_dim": 16, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4} | changes
    )


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("size", SIZES)
def test_transformers(version, size, tmp_path):
    config = transformers_config(version, layer_norm_eps=1e-3, hidden_act="relu")
    theirs, x = randomised(transformers.AutoModelForImageClassification.from_config(config)), pixels(2, size)
    theirs.save_pretrained(tmp_path, max_shard_size="40KB")
    maps = []
    for layer in theirs.base_model.encoder.layers:
        layer.blocks[-1].register_forward_hook(lambda _, __, result: maps.append(result[0]))
    assert_close(swin_deploy.load(tmp_path, image_size=size)(x), theirs(x).logits)
    ours = swin_deploy.load(tmp_path, image_size=size, output="features")(x)
    assert_maps({name: found.flatten(2).mT for name, found in ours.items()}, maps)


@pytest.mark.parametrize("size", [(64, 64), (13, 70)])
def test_a_transformers_backbone_always_shifts(size, tmp_path):
    theirs = randomised(transformers.SwinBackbone(transformers_config(1, out_features=["stage1", "stage2"])))
    theirs.save_pretrained(tmp_path)
    x = pixels(2, size)
    assert_maps(swin_deploy.load(tmp_path, image_size=size)(x), theirs(x).feature_maps)


@pytest.mark.parametrize("library", ["timm", "torchvision", "transformers"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_range_is_verified_against_the_library_too(library, version, tmp_path):
    source = tmp_path / "model"
    if library == "timm":
        save_timm(small_timm(version), source)
    elif library == "torchvision":
        torch.save(torchvision_model(version, 4).state_dict(), source := tmp_path / "model.pth")
    else:
        randomised(transformers.AutoModel.from_config(transformers_config(version))).save_pretrained(source)
    options = {"min_image_size": 32, "max_image_size": "80x100", "output": "features"}
    report = swin_deploy.export_onnx(source, tmp_path / "out.onnx", **options).manifest.verification
    assert report.comparisons[1].reference.startswith(library)
    assert {"32x32", "49x67", "80x100"} <= report.groups.keys()
