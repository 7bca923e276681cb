"""Choosing each group's fusion level and tiles by timing them on the user's GPU."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import triton
from torch import Tensor

from swin_deploy import storage
from swin_deploy.contract import PLUGIN_SHARED_BYTES, KernelSpec, Tile
from swin_deploy.errors import InputError, first_line
from swin_deploy.kernels import gpu
from swin_deploy.kernels.compilation import compile_kernel
from swin_deploy.kernels.execution import Launch, PreparedPart
from swin_deploy.kernels.fitting import fits
from swin_deploy.kernels.placement import Choice, Level, group, kernel_specs, levels
from swin_deploy.kernels.tiles import candidate_tiles
from swin_deploy.latency import sample
from swin_deploy.models.parts import Part
from swin_deploy.models.swin import true_fp32
from swin_deploy.plan import Mode
from swin_deploy.progress import track
from swin_deploy.records import from_json
from swin_deploy.sizes import Size

log = logging.getLogger(__name__)
# A candidate this far from PyTorch, relative to what the part adds, is wrong and not merely rounded.
_WRONG = {"fp16": 5e-2, "split": 1e-3, "fp32": 1e-3}
_REPEATS = 4


@dataclass(frozen=True)
class Task:
    name: str
    part: Part
    mode: Mode
    batch: int
    size: Size

    def levels(self, for_plugins: bool) -> list[Level]:
        """PyTorch's speed at plain attention says nothing about TensorRT's, which is timed as a whole engine."""
        found = levels(self.part, self.mode)
        return found[:-1] if for_plugins and len(found) > 1 and self.part.kind != "mlp" else found

    def example(self) -> Tensor:
        weight, width = next(self.part.parameters()), self.part.input_width
        shape = (self.batch, width, *self.size) if self.part.kind == "stem" else (self.batch, *self.size, width)
        return torch.randn(shape, device=weight.device, generator=torch.Generator(weight.device).manual_seed(0))


def graph_milliseconds(run: Callable[[], object]) -> float:
    graph, _ = gpu.capture(lambda: [run() for _ in range(_REPEATS)][-1])
    return statistics.median(sample(gpu.event_clock(graph.replay), 0.01)) / _REPEATS


@dataclass
class Tuner:
    machine: str
    """Names the GPU in the cache."""
    usable: Callable[[KernelSpec], bool]
    launch: Launch
    milliseconds: Callable[[Callable[[], object]], float] = graph_milliseconds
    for_plugins: bool = False

    @classmethod
    def for_device(cls, device: torch.device, for_plugins: bool = False) -> "Tuner":
        properties: Any = torch.cuda.get_device_properties(device)
        architecture = gpu.architecture(device)
        shared = PLUGIN_SHARED_BYTES if for_plugins else properties.shared_memory_per_block_optin

        def launch(spec: KernelSpec, inputs: Sequence[Tensor]) -> Tensor:
            return compile_kernel(spec, architecture).launch(inputs)

        return cls(
            properties.name,
            lambda spec: fits(compile_kernel(spec, architecture), shared),
            launch,
            for_plugins=for_plugins,
        )

    def choices(self, tasks: Iterable[Task]) -> dict[str, Choice]:
        """By group. Its last part stands for it, since that one shifts."""
        groups = {group(task.name, task.mode): task for task in tasks}
        chosen = {name: self._known(task) for name, task in groups.items()}
        if pending := [name for name, choice in chosen.items() if choice is None]:
            specs = {spec for name in pending for spec in self._all_specs(groups[name])}
            log.info("Compiling %d kernel variants for %s. The results are cached.", len(specs), self.machine)
            with ThreadPoolExecutor() as pool:
                usable = {spec for spec, fine in zip(specs, pool.map(self._compiles, specs), strict=True) if fine}
            for name in track(pending, "Timing fusion levels and tiles"):
                with torch.no_grad(), true_fp32():
                    chosen[name] = best = self._fastest(groups[name], usable)
                with contextlib.suppress(InputError):
                    storage.write_whole(self._path(groups[name]), json.dumps(dataclasses.asdict(best)).encode())
        return {name: choice for name, choice in chosen.items() if choice}

    def _all_specs(self, task: Task) -> list[KernelSpec]:
        specs = (
            spec
            for level in task.levels(self.for_plugins)
            for spec in kernel_specs(task.part, task.mode, Choice(level), task.size)
        )
        return [replace(spec, tile=tile) for spec in specs for tile in candidate_tiles(spec)]

    def _compiles(self, spec: KernelSpec) -> bool:
        try:
            return self.usable(spec)
        except Exception as error:  # A compiler's failures share no base class, and another tile may do.
            log.warning("The %s kernel does not compile with %s: %s", spec.kernel, spec.tile, first_line(error))
            return False

    def _fastest(self, task: Task, usable: set[KernelSpec]) -> Choice:
        x = task.example()
        exact = task.part(x, task.size)
        added = exact - x if task.part.kind in ("attention", "mlp") else exact

        @functools.cache
        def cost(choice: Choice) -> float:
            prepared = PreparedPart(task.part, task.mode, choice, self.launch, task.size)
            error = (prepared(x, task.size) - exact).norm()
            if choice.level != "native" and not error <= _WRONG[task.mode] * added.norm() + 1e-6 * exact.norm():
                log.warning("%s is wrong on this GPU as %s, so that is not used.", task.name, choice)
                return math.inf
            return self.milliseconds(lambda: prepared(x, task.size))

        candidates = []
        for level in task.levels(self.for_plugins):
            specs = kernel_specs(task.part, task.mode, Choice(level), task.size)
            options = [[tile for tile in candidate_tiles(spec) if replace(spec, tile=tile) in usable] for spec in specs]
            if all(options):
                candidates.append(_descend(level, options, cost))
        return min((choice for choice in candidates if cost(choice) < math.inf), key=cost, default=Choice("native"))

    def _path(self, task: Task) -> Path:
        """Batches and sizes within a factor of four share a choice."""
        scale = (task.batch * task.size[0] * task.size[1]).bit_length() // 2
        key = (
            self.machine,
            torch.__version__,
            triton.__version__,
            _source_digest(),
            self.for_plugins,
            scale,
            self._all_specs(task),
        )
        return storage.cache_folder() / "tuning" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"

    def _known(self, task: Task) -> Choice | None:
        if task.levels(self.for_plugins) == ["native"]:
            return Choice("native")
        try:
            return from_json(Choice, json.loads(self._path(task).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None


def _descend(level: Level, options: list[list[Tile]], cost: Callable[[Choice], float]) -> Choice:
    """A part's kernels run one after another, so each one's tile can be chosen alone."""
    best = Choice(level, tuple(tiles[0] for tiles in options))
    for at, tiles in enumerate(options):
        best = min((Choice(level, (*best.tiles[:at], tile, *best.tiles[at + 1 :])) for tile in tiles), key=cost)
    return best


@functools.cache
def _source_digest() -> str:
    return hashlib.sha256(
        b"".join(file.read_bytes() for file in sorted((Path(__file__).parent / "device").glob("*.py")))
    ).hexdigest()
