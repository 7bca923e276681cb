"""Each precision on pictures that did not choose its plan: `python -m benchmarks.accuracy PICTURES [SOURCE]`.

The plans are chosen on the shipped photographs. fp16 is simulated on the CPU, so these are not an engine's figures.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import swin_deploy
from benchmarks.traffic import SWIN_T
from swin_deploy.timing.contenders import table

MODES: dict[str, dict[str, Any]] = {
    "fp16, native": {},
    "fp16, plugin": {"attention": "plugin"},
    "fp16 strict, plugin": {"attention": "plugin", "strict": True},
}


def measure(path: Path, pictures: str, source: str, options: dict[str, Any]) -> list[object]:
    start = time.perf_counter()
    exported = swin_deploy.export_onnx(source, path, precision="fp16", **options)
    seconds, report = time.perf_counter() - start, swin_deploy.verify(path, images=pictures)
    found = report.comparisons[0].outputs[0]
    return [
        len(exported.manifest.plan.widened),
        f"{seconds:.0f}",
        f"{found.largest:.1e}",
        f"{found.mean:.1e}",
        f"{report.share:.0%}",
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        pictures, source = [*sys.argv[1:], SWIN_T][:2]
        rows = [
            [name, *measure(Path(scratch) / "a.onnx", pictures, source, options)] for name, options in MODES.items()
        ]
    print(table(["mode", "parts widened", "export seconds", "largest error", "mean error", "share of the limit"], rows))
