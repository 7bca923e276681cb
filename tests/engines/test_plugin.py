import json
import subprocess
import sys
from pathlib import Path

import pytest

from swin_deploy.contract import INPUTS
from swin_deploy.export import saving
from swin_deploy.export.network import Network
from swin_deploy.kernels.placement import Choice
from swin_deploy.models.seeded import classifier_config, seeded_swin
from swin_deploy.plan import PrecisionPlan
from swin_deploy.sizes import SizeRange


def test_every_node_creates_its_plugin_from_its_own_attributes(tmp_path):
    pytest.importorskip("tensorrt_lean", reason="tensorrt-lean has no wheel for this platform")
    network, plan = (
        Network.of(seeded_swin(classifier_config(32, (1, 1))), SizeRange.fixed((56, 56))),
        PrecisionPlan("fp16"),
    )
    choices = network.preferred_choices(plan) | {"stage2_attention:fp16": Choice("linear")}
    saving.save(network.graph(plan, choices), tmp_path / "a.onnx")
    script = Path(__file__).with_name("register_with_lean.py")
    done = subprocess.run([sys.executable, script, tmp_path / "a.onnx"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    half = {"linear", "window_attention"}
    assert dict(json.loads(done.stdout.splitlines()[-1])) == {
        name: "HALF" if name in half else "FLOAT" for name in INPUTS
    }
