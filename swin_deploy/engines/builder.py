"""The builder's own process: `python -m swin_deploy.engines.builder JOB`. TensorRT may abort it."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from swin_deploy.engines.backends import library
from swin_deploy.engines.job import ERROR_PREFIX, PROGRESS_PREFIX, Job
from swin_deploy.engines.layers import LAYER_PREFIX
from swin_deploy.errors import first_line
from swin_deploy.records import from_json


def _logger(trt: Any) -> Any:
    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                print(ERROR_PREFIX + " ".join(message.split()), flush=True)
            for line in message.splitlines():
                if line.startswith(LAYER_PREFIX):
                    print(line)

    return Logger()


def _monitor(trt: Any) -> Any:
    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.steps: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.steps[phase] = steps

        def step_complete(self, phase: str, step: int) -> bool:
            print(f"{PROGRESS_PREFIX}{phase}, step {step + 1} of {self.steps.get(phase)}", flush=True)
            return True

        def phase_finish(self, phase: str) -> None:
            self.steps.pop(phase, None)

    return Monitor()


def build(job: Job) -> None:
    # polygraphy reads this when it is imported.
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(job.target.backend == "rtx"))
    from polygraphy.backend import trt as polygraphy
    from polygraphy.backend.trt import util

    trt, gpu = library(job.target.backend), job.target.gpu
    util.TRT_LOGGER = _logger(trt)
    if job.plugins and gpu:
        from swin_deploy.engines.plugin import register_plugins

        register_plugins(gpu.architecture, gpu.driver_version)
    builder, network, parser = polygraphy.network_from_onnx_path(job.onnx, strongly_typed=True)
    profile, monitor = polygraphy.Profile(), _monitor(trt)
    for name in (network.get_input(at).name for at in range(network.num_inputs)):
        profile.add(name, *job.profile[name])
    # TF32 would cost the fp32 layers as much accuracy as fp16 does.
    config = polygraphy.create_config(
        builder, network, tf32=False, profiles=[profile], load_timing_cache=job.timing_cache, progress_monitor=monitor
    )
    if job.timing_cache and config.get_timing_cache() is None:
        # The file was for another GPU or version.
        config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=False)
    plan = polygraphy.engine_bytes_from_network((builder, network, parser), config, save_timing_cache=job.timing_cache)
    Path(job.plan).write_bytes(plan)


if __name__ == "__main__":
    try:
        build(from_json(Job, json.loads(sys.argv[1])))
    except Exception as error:
        print(ERROR_PREFIX + first_line(error), flush=True)
        sys.exit(1)
