"""The CUDA driver, which is all that running an engine needs."""

import functools
from dataclasses import dataclass
from typing import Any

from swin_deploy.errors import MachineError


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: int
    driver_version: int
    """The newest CUDA that the driver supports, as in 12040."""

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.architecture})"


def driver() -> Any:
    from cuda.bindings import driver

    return driver


def call(function: str, *arguments: Any) -> Any:
    """The function's result, if it has one beside its status."""
    status, *results = getattr(driver(), function)(*arguments)
    if status != driver().CUresult.CUDA_SUCCESS:
        raise MachineError(f"CUDA's {function} failed with {status.name}.")
    return results[0] if results else None


@functools.cache
def find_gpu() -> Gpu | None:
    """The first visible one. CUDA_VISIBLE_DEVICES chooses among several."""
    try:
        call("cuInit", 0)
        device = call("cuDeviceGet", 0)
    except (ImportError, RuntimeError, MachineError):
        return None
    attributes = (
        getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}")
        for part in ("MAJOR", "MINOR")
    )
    major, minor = (call("cuDeviceGetAttribute", attribute, device) for attribute in attributes)
    name = call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
    return Gpu(name, 10 * major + minor, call("cuDriverGetVersion"))


def require_gpu(purpose: str, instead: str) -> Gpu:
    if (gpu := find_gpu()) is None:
        raise MachineError(f"{purpose} needs an NVIDIA GPU and its driver, and none was found. {instead}")
    return gpu


@functools.cache
def _primary_context() -> Any:
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))


def enter_context() -> None:
    """For the calling thread. It is the context that TensorRT and PyTorch use too."""
    call("cuCtxSetCurrent", _primary_context())
