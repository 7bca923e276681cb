"""Checkpoints, configs and labels as people really save them."""

import argparse
import json
import os

import pytest
import torch

import swin_deploy
from swin_deploy import InputError
from tests.helpers import FIXTURES, assert_close, pixels, randomised, small_timm


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


WRAPPERS = {
    "bare": lambda state: state,
    "model": lambda state: {"model": state, "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}, "epoch": 3},
    "distributed": lambda state: {"state_dict": prefixed(state, "module.")},
    "compiled": lambda state: prefixed(state, "module._orig_mod."),
    "arguments": lambda state: {"model": state, "args": argparse.Namespace(lr=0.1)},
    "ema": lambda state: {"state_dict": randomised(small_timm(), 1).state_dict(), "state_dict_ema": state},
    "detector": lambda state: prefixed(state, "backbone.") | {"neck.conv.weight": torch.ones(2, 2)},
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers(wrapper, tmp_path):
    theirs = small_timm()
    torch.save(WRAPPERS[wrapper](theirs.state_dict()), tmp_path / "model.pth")
    assert_close(swin_deploy.load(tmp_path / "model.pth", image_size=64)(pixels(2)), theirs(pixels(2)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_weights(dtype, tmp_path):
    theirs = small_timm().to(dtype)
    torch.save(theirs.state_dict(), tmp_path / "model.pth")
    exact = small_timm()
    exact.load_state_dict(theirs.state_dict())
    assert_close(swin_deploy.load(tmp_path / "model.pth", image_size=64)(pixels(1)), exact(pixels(1)))


def test_it_says_what_it_left_and_assumed(tmp_path, caplog):
    torch.save(WRAPPERS["detector"](small_timm().state_dict()), tmp_path / "model.pth")
    swin_deploy.load(tmp_path / "model.pth")
    assert "Left: neck (1 tensors)" in caplog.text
    assert "picture size 224x224" in caplog.text


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": small_timm().state_dict(), "config": Trap()}, tmp_path / "model.pth")
    (tmp_path / "config.py").write_text(f"import os\nos.mkdir({str(tmp_path / 'ran')!r})\nimage_size = 64\n")
    assert swin_deploy.load(tmp_path / "model.pth", config=tmp_path / "config.py").sizes.usual == (64, 64)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layers.0.blocks.0.attn.lora_A": torch.ones(2)}, "no known Swin has: layers.0.blocks.0.attn.lora_A"),
        ({"layers.0.blocks.1.mlp._moe_layer.gate": torch.ones(2)}, "Swin-MoE"),
        ({"patch_embed.proj.weight": torch.ones(32, 3, 2, 4, 4)}, "video"),
        ({"layers.0.blocks.0.attn.meta_mlp.fc1.weight": torch.ones(2)}, "swinv2_cr"),
        ({"layers.1.blocks.1.mlp.fc2.weight": None}, "lacks fc2.weight of stage 2, block 2"),
        ({"norm.weight": torch.full((64,), torch.nan)}, "NaN"),
    ],
)
def test_refusals_name_the_cause(change, cause, tmp_path):
    state = {key: value for key, value in (small_timm().state_dict() | change).items() if value is not None}
    torch.save(state, tmp_path / "model.pth")
    with pytest.raises(InputError, match=cause):
        swin_deploy.load(tmp_path / "model.pth", image_size=64)


def test_what_is_left_open_names_its_option(tmp_path):
    torch.save(small_timm(2).state_dict(), tmp_path / "v2.pth")
    with pytest.raises(InputError, match="--window-size"):
        swin_deploy.load(tmp_path / "v2.pth")
    state = torch.load(FIXTURES / "swin-object-detection" / "checkpoint.pth", weights_only=False)["state_dict"]
    torch.save(
        {key: value for key, value in state.items() if "backbone.norm" not in key and "backbone" in key},
        tmp_path / "a.pth",
    )
    with pytest.raises(InputError, match="--dialect"):
        swin_deploy.load(tmp_path / "a.pth")


def test_a_range_that_one_graph_cannot_serve_names_one_that_it_can(small):
    with pytest.raises(InputError, match="from 28x28 upwards"):
        swin_deploy.load(small, min_image_size=16, max_image_size=128)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_windows_text_files(encoding, small, tmp_path):
    names = [f"caf\u00e9 {number}" for number in range(10)]
    (tmp_path / "labels.txt").write_text("\n".join(names) + "\n\n", encoding=encoding, newline="\r\n")
    (tmp_path / "config.json").write_text(json.dumps({"image_size": 96.0}), encoding=encoding)
    model = swin_deploy.load(small, labels=tmp_path / "labels.txt", config=tmp_path / "config.json")
    assert (list(model.labels), model.sizes.usual) == (names, (96, 96))


def test_half_does_not_round_the_weights(small):
    assert torch.equal(swin_deploy.load(small).half()(pixels(1)), swin_deploy.load(small)(pixels(1)))
