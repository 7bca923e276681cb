"""A wheel and a git URL, each installed outside the checkout. The dependencies are borrowed from this environment."""

import shutil
import site
import subprocess
import sys
import venv

import pytest

from swin_deploy.pictures import picture_files
from tests.helpers import ROOT


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_commands(route, small, tmp_path):
    source = shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "*.onnx", "*.plan", "build", "*.egg-info", "fixtures"),
    )
    pip = sys.executable, "-m", "pip"
    if route == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", source, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        shutil.copy(ROOT / ".gitignore", source)
        for arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "test"],
        ):
            run("git", *arguments, cwd=source)
        requirement = f"git+{source.as_uri()}"
    venv.create(home := tmp_path / "venv")
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(
        home / "bin" / "python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        requirement,
        cwd=tmp_path,
    )
    shutil.rmtree(source)
    assert {path.name for path in packages.iterdir() if not path.suffix} == {"swin_deploy"}
    assert str(packages) in run(
        home / "bin" / "python", "-c", "import swin_deploy; print(swin_deploy.__file__)", cwd=tmp_path
    )
    command = home / "bin" / "swin-deploy"
    run(command, "export", small, cwd=tmp_path)
    assert "PASSED" in run(command, "build-engine", "export/small.onnx", "--backend", "rtx", cwd=tmp_path)
    assert "class " in run(command, "predict", "export/small.onnx", picture_files(None)[0], cwd=tmp_path)
