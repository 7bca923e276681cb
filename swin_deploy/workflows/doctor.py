"""`doctor`: what this machine can build and run, and how to get the rest."""

import importlib.util
from dataclasses import dataclass

from swin_deploy.engines import backends
from swin_deploy.engines.cuda import find_gpu
from swin_deploy.errors import MachineError, install_command
from swin_deploy.manifest import versions

_PACKAGES = (
    "swin-deploy torch triton onnx onnxruntime onnxruntime-gpu onnx-graphsurgeon polygraphy tensorrt tensorrt-rtx "
    "timm transformers torchvision tritonclient"
)


@dataclass(frozen=True)
class Ability:
    name: str
    available: bool
    remedy: str | None


@dataclass(frozen=True)
class Diagnosis:
    gpu: str | None
    versions: dict[str, str]
    abilities: tuple[Ability, ...]

    def __str__(self) -> str:
        lines = [
            f"GPU: {self.gpu or 'none found'}",
            "Installed: " + ", ".join(f"{name} {version}" for name, version in self.versions.items()),
        ]
        return "\n".join(
            lines
            + [
                f"  yes  {found.name}" if found.available else f"  no   {found.name}: {found.remedy}"
                for found in self.abilities
            ]
        )


def _missing(*modules: str, remedy: str) -> str | None:
    return None if all(map(importlib.util.find_spec, modules)) else remedy


def _cannot_build(backend: str, plugins: bool = False) -> str | None:
    try:
        target = backends.choose_target(backend, find_gpu())
    except MachineError as error:
        return (
            str(error)
            if find_gpu() or backend == "rtx"
            else f"needs an NVIDIA GPU, and then: {backends.REMEDIES['tensorrt']}"
        )
    return target.plugin_refusal() if plugins else None


def diagnose_machine() -> Diagnosis:
    gpu, installed = find_gpu(), versions(*_PACKAGES.split())
    no_gpu = None if gpu else "needs an NVIDIA GPU and its driver"
    too_old = (
        f"needs sm_{backends.FIRST_KERNEL_ARCHITECTURE} or later"
        if gpu and gpu.architecture < backends.FIRST_KERNEL_ARCHITECTURE
        else None
    )
    troubles = {
        "export and verify ONNX": _missing(
            "torch",
            "onnxruntime",
            "onnx_graphsurgeon",
            "polygraphy",
            remedy="pip install . (in the swin-deploy checkout)",
        ),
        "compare with timm, transformers and torchvision; export whole models": _missing(
            "timm", "transformers", "torchvision", remedy=install_command("libraries")
        ),
        "build TensorRT-RTX engines": _cannot_build("rtx"),
        "build TensorRT engines": _cannot_build("tensorrt"),
        "build engines with the plugins": _cannot_build("tensorrt", plugins=True),
        "run engines": no_gpu or _cannot_build("auto"),
        "run ONNX on the GPU": no_gpu or (None if "onnxruntime-gpu" in installed else "pip install onnxruntime-gpu"),
        "run the kernels under PyTorch": no_gpu or too_old or _missing("triton", remedy="pip install triton"),
        "run the kernels under Triton's interpreter": _missing("triton", remedy="pip install triton"),
        "package for Triton Inference Server": _missing(
            "tritonclient", "grpc", remedy='pip install "tritonclient[grpc]"'
        ),
    }
    return Diagnosis(
        str(gpu) if gpu else None,
        installed,
        tuple(Ability(name, trouble is None, trouble) for name, trouble in troubles.items()),
    )
