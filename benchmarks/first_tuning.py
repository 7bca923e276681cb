"""What the tuner compiles for Swin-T on its first run, and how long that takes: `python -m benchmarks.first_tuning`.

It needs no GPU, and so leaves out the timing runs that follow.
"""

import os
import resource
import tempfile
import time

from swin_deploy.kernels.compilation import compile_kernel, precompile
from swin_deploy.kernels.reference import run_reference
from swin_deploy.kernels.tasks import grouped, tasks_for
from swin_deploy.kernels.tuning import Tuner
from swin_deploy.models.seeded import classifier_config, seeded_swin
from swin_deploy.spec.precision import PrecisionPlan

# An H100's.
ARCHITECTURE, MULTIPROCESSORS = 90, 132
BATCH = 8


def main() -> None:
    tuner = Tuner("", lambda spec: True, run_reference, for_plugins=True, multiprocessors=MULTIPROCESSORS)
    tasks = tasks_for(seeded_swin(classifier_config()).sized_parts((224, 224)), PrecisionPlan("fp16"), BATCH)
    specs = {spec for members in grouped(tasks).values() for spec in tuner.all_specs(members)}
    start = time.perf_counter()
    precompile(specs, ARCHITECTURE)
    compiled, children = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    for spec in specs:
        compile_kernel(spec, ARCHITECTURE)
    print(
        f"{len(specs)} variants at batch {BATCH}: {compiled - start:.0f} s on {len(os.sched_getaffinity(0))} cores "
        f"({children.ru_utime + children.ru_stime:.0f} CPU seconds); {time.perf_counter() - compiled:.0f} s to load."
    )
    print("Target: the whole first run in 120 s on eight cores.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["TRITON_CACHE_DIR"] = empty_cache
        main()
