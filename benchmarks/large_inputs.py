"""Commands and Python functions on a large model and large pictures: `python -m benchmarks.large_inputs`."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import transformers

import swin_deploy
from benchmarks.commands import command
from benchmarks.decoding import large_jpeg
from benchmarks.planning import MODELS
from swin_deploy.timing.contenders import table

PICTURES = 16


def call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main(folder: Path) -> None:
    source, plain, engine, classes = MODELS["Swin-B"], folder / "a.onnx", folder / "a.plan", folder / "classes"
    (classes / "0").mkdir(parents=True)
    jpeg = large_jpeg()
    for number in range(PICTURES):
        (classes / "0" / f"{number}.jpg").write_bytes(jpeg)
    backbone = "--output", "features", "--image-size", "480x640", "-o", folder / "backbone.onnx"
    commands = {
        "export": ("export", source, "-o", plain),
        "export, a backbone at 480x640": ("export", source, *backbone),
        "build-engine": ("build-engine", plain, "-o", engine, "--backend", "rtx"),
        "build-engine again, unchanged": ("build-engine", plain, "-o", engine, "--backend", "rtx"),
        "verify": ("verify", plain),
        "predict": ("predict", plain, classes),
        "predict --fast-decode": ("predict", plain, classes, "--fast-decode"),
        "evaluate": ("evaluate", plain, classes),
        "bench --batch 1": ("bench", plain, "--batch", 1),
        "package": ("package", plain, "-o", folder / "repository"),
        "inspect, the ONNX file": ("inspect", plain),
        "inspect, the engine": ("inspect", engine),
        "inspect, the source": ("inspect", source),
        "doctor": ("doctor",),
    }
    rows = [[name, f"{command(*words):.1f}"] for name, words in commands.items()]
    library = transformers.AutoModelForImageClassification.from_pretrained(source)
    functions = {
        "load()": lambda: swin_deploy.load(source),
        "convert()": lambda: swin_deploy.convert(library),
        "Predictor()": lambda: swin_deploy.Predictor(plain),
        "export_onnx()": lambda: swin_deploy.export_onnx(source, plain),
        "verify()": lambda: swin_deploy.verify(plain),
    }
    rows += [[name, f"{call(function):.1f}"] for name, function in functions.items()]
    print(table([f"Swin-B, and {PICTURES} JPEGs of 12 megapixels", "seconds"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
