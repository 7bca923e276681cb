"""TensorRT or TensorRT-RTX: which is installed, and which suits this machine."""

import importlib.util
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

from swin_deploy.engines.cuda import Gpu
from swin_deploy.errors import MachineError, install_command, require

Backend = Literal["tensorrt", "rtx"]
MODULES: dict[Backend, str] = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
TITLES: dict[Backend, str] = {"tensorrt": "TensorRT", "rtx": "TensorRT-RTX"}
REMEDIES: dict[Backend, str] = {"tensorrt": install_command("tensorrt"), "rtx": "pip install tensorrt-rtx"}
# RTX lists Turing too, but has no fp32 GEMM for it, and every plan here keeps some.
RTX_ARCHITECTURES = (80, 86, 89, 120, 121)
# Triton emits no tensor-core instruction below this.
FIRST_KERNEL_ARCHITECTURE = 80


@dataclass(frozen=True)
class Target:
    """What an engine is built with and for."""

    backend: Backend
    version: str
    gpu: Gpu | None

    def __str__(self) -> str:
        return f"{TITLES[self.backend]} {self.version}" + (f" on {self.gpu}" if self.gpu else ", built without a GPU")

    def plugin_refusal(self) -> str | None:
        """Why plugins cannot be built, if they cannot."""
        release = tuple(int(part) for part in self.version.split(".")[:2])
        if self.backend == "rtx":
            return f"TensorRT-RTX has no plugins. They need a GPU and TensorRT: {REMEDIES['tensorrt']}"
        if self.gpu is None or self.gpu.architecture < FIRST_KERNEL_ARCHITECTURE:
            return f"the kernels need sm_{FIRST_KERNEL_ARCHITECTURE} or later, and this GPU is {self.gpu}"
        if release < (10, 9) or release == (10, 14):
            return f"ahead-of-time plugins need TensorRT 10.9 or later, other than 10.14, and this is {self.version}"
        return None if importlib.util.find_spec("triton") else "the kernels need Triton: pip install triton"


def is_installed(backend: Backend) -> bool:
    return importlib.util.find_spec(MODULES[backend]) is not None


def library(backend: Backend) -> ModuleType:
    return require(MODULES[backend], REMEDIES[backend])


def choose_backend(asked: str, gpu: Gpu | None, has_tensorrt: bool) -> Backend:
    if asked == "tensorrt" and gpu is None:
        raise MachineError("TensorRT builds only on an NVIDIA GPU, and none was found. --backend rtx needs none.")
    if asked == "tensorrt" or (asked == "auto" and gpu and has_tensorrt):
        return "tensorrt"
    if asked == "auto" and gpu and gpu.architecture not in RTX_ARCHITECTURES:
        raise MachineError(f"TensorRT-RTX cannot serve {gpu}. Install TensorRT: {REMEDIES['tensorrt']}")
    return "rtx"


def choose_target(asked: str, gpu: Gpu | None) -> Target:
    backend = choose_backend(asked, gpu, is_installed("tensorrt"))
    # An RTX plan that this GPU cannot run is still a plan for the cards that RTX lists.
    usable = gpu if backend == "tensorrt" or (gpu and gpu.architecture in RTX_ARCHITECTURES) else None
    return Target(backend, library(backend).__version__, usable)


def mismatch(built: Target, version: str, gpu: Gpu) -> str | None:
    """Why an engine cannot run on this GPU and version of its library, if it cannot."""
    if built.backend == "rtx":
        fits = gpu.architecture in RTX_ARCHITECTURES
    else:
        fits = built.gpu is not None and built.gpu.architecture == gpu.architecture
    if fits and built.version.split(".")[:3] == version.split(".")[:3]:
        return None
    return f"it was made with {built}, and this machine has {Target(built.backend, version, gpu)}"
