"""One ONNX file to one plan, in a child process."""

import contextlib
import dataclasses
import json
import logging
import re
import shutil
import subprocess
import time
from pathlib import Path

from swin_deploy import storage
from swin_deploy.children import python_child
from swin_deploy.engines.backends import TITLES, Target
from swin_deploy.engines.job import ERROR_PREFIX, PROGRESS_PREFIX, Job
from swin_deploy.engines.layers import LAYER_PREFIX, Layers, read_layers
from swin_deploy.errors import InputError, MachineError
from swin_deploy.manifest import Manifest
from swin_deploy.progress import SECONDS_BETWEEN_LINES

log = logging.getLogger(__name__)
Batches = tuple[int, int, int]
"""The smallest, the one that is tuned for, and the largest."""


def profile(manifest: Manifest, batches: Batches) -> dict[str, tuple[tuple[int, ...], ...]]:
    sizes = dataclasses.astuple(manifest.sizes) if manifest.sizes else (None,) * 3
    shapes = [manifest.input_shapes(batch, size) for batch, size in zip(batches, sizes, strict=True)]
    return {name: tuple(shape[name] for shape in shapes) for name in shapes[0]}


def default_timing_cache(target: Target) -> Path:
    return storage.cache_folder() / "timing" / (re.sub(r"[^\w.]+", "-", str(target)).strip("-") + ".cache")


def build_plan(
    onnx: Path, plan: Path, manifest: Manifest, target: Target, batches: Batches, timing_cache: Path | None = None
) -> Layers | None:
    """`plan` is in a private folder. The builder works there on a copy of the cache, which a kill cannot tear."""
    working = plan.with_suffix(".timing")
    job = Job(
        str(onnx),
        str(plan),
        target,
        profile(manifest, batches),
        manifest.attention == "plugin",
        str(working) if timing_cache else None,
    )
    if timing_cache and timing_cache.is_file():
        shutil.copyfile(timing_cache, working)
    was_cached = working.exists()
    try:
        layers = _run(job)
    except MachineError:
        if not was_cached:
            raise
        log.warning("The build failed with the timing cache %s. Trying without it.", timing_cache)
        working.unlink(missing_ok=True)
        layers = _run(job)
    if timing_cache and working.exists():
        # A cache that cannot be written costs only time.
        with contextlib.suppress(InputError):
            storage.write_whole(timing_cache, working.read_bytes())
    return layers


def _run(job: Job) -> Layers | None:
    layers, errors, last, shown = [], [], "", time.monotonic()
    arguments = json.dumps(dataclasses.asdict(job))
    with python_child(
        "swin_deploy.engines.builder", arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as child:
        for line in map(str.strip, child.stdout or ()):
            if line.startswith(LAYER_PREFIX):
                layers.append(line)
            elif line.startswith(ERROR_PREFIX):
                errors.append(line.removeprefix(ERROR_PREFIX))
            elif not line.startswith(PROGRESS_PREFIX):
                log.debug("%s", last := line or last)
            elif time.monotonic() - shown > SECONDS_BETWEEN_LINES:
                shown = time.monotonic()
                log.info("%s", line.removeprefix(PROGRESS_PREFIX))
    if child.returncode:
        # Without a GPU, RTX logs errors about the missing driver and then builds all the same.
        causes = [error for error in errors if job.target.gpu or "CUDA driver" not in error] or [last]
        how = f"was stopped by signal {-child.returncode}" if child.returncode < 0 else "failed"
        raise MachineError(
            f"The {TITLES[job.target.backend]} builder {how}: {' '.join(dict.fromkeys([causes[0], causes[-1]]))[:600]}"
        )
    return read_layers(layers)
