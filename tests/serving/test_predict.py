import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import swin_deploy
from swin_deploy import InputError
from swin_deploy.manifest import Manifest, TensorInfo
from swin_deploy.pictures import picture_files
from swin_deploy.serving.batching import in_batches
from tests.helpers import cli, pixels


@pytest.fixture(scope="module")
def predictor(small_onnx):
    return swin_deploy.Predictor(small_onnx)


def rotated(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


FORMS = {
    "rotated.png": ("RGB", rotated),
    "grey.PNG": ("L", Image.Image.save),
    "alpha and spaces.png": ("RGB", lambda picture, path: picture.convert("RGBA").save(path)),
    "\u753b\u50cf.gif": ("P", Image.Image.save),
    "cmyk.tiff": ("CMYK", Image.Image.save),
    "16 bits.png": ("L", lambda picture, path: Image.fromarray(np.asarray(picture).astype(np.uint16) * 257).save(path)),
}


@pytest.mark.parametrize("name", FORMS)
def test_pictures_as_people_have_them(name, predictor, tmp_path):
    mode, save = FORMS[name]
    picture = Image.open(picture_files(None)[0]).convert(mode)
    save(picture, tmp_path / name)
    (tmp_path / "notes.txt").write_text("stray")
    (tmp_path / "._resource.jpg").write_text("stray")
    assert np.array_equal(predictor(tmp_path)["logits"], predictor(picture.convert("RGB"))["logits"])


def test_an_unreadable_picture_is_named_and_the_rest_go_on(small_onnx, tmp_path):
    good = picture_files(None)[0]
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:2000])
    done = cli("predict", small_onnx, tmp_path / "cut.jpg", good, "--top-k", 2, "--json")
    bad, fine = json.loads(done.stdout)["predictions"]
    assert done.returncode == 2
    assert "cut.jpg" in bad["error"]
    assert [label["label"][:6] for label in fine["labels"]] == ["class "] * 2


def test_running_an_artifact_does_not_import_torch(small_onnx):
    code = "import sys, swin_deploy as s; s.Predictor(sys.argv[1]).predict(sys.argv[2]); exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, small_onnx, picture_files(None)[0]], check=False).returncode == 0


def test_it_reads_only_a_few_batches_ahead(predictor):
    supply = iter([Image.new("RGB", (8, 8))] * 10_000)
    next(predictor.stream(supply))
    assert len(list(supply)) == 10_000 - 3 * predictor.batch


def test_batches_are_split_and_filled():
    seen, manifest = [], Manifest("", inputs=(TensorInfo("x", "int64", ("batch",)),))
    result = in_batches(
        lambda feed: seen.append(len(feed["x"])) or {"y": -feed["x"]}, manifest, 2, 4, {"x": np.arange(9)}
    )
    assert (seen, result["y"].tolist()) == ([4, 4, 2], [-number for number in range(9)])


@pytest.mark.parametrize("array", [np.zeros((1, 3, 64, 64), np.uint8), pixels(1, (64, 65)).numpy(), pixels(0).numpy()])
def test_a_wrong_array_is_refused(array, predictor):
    with pytest.raises(InputError, match="The model takes pixel_values float32"):
        predictor(array)
