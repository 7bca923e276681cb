"""Which of a kernel's tiles fit a GPU."""

from collections.abc import Iterator
from dataclasses import replace

from swin_deploy.contract import KernelSpec
from swin_deploy.errors import MachineError
from swin_deploy.kernels.compilation import Binary, compile_kernel
from swin_deploy.kernels.tiles import candidate_tiles


def fitting_tiles(
    spec: KernelSpec, architecture: int, shared_bytes: int, driver_version: int | None = None
) -> Iterator[Binary]:
    """Those that stay within the shared memory and do not spill, the spec's own first."""
    for tile in dict.fromkeys([spec.tile, *candidate_tiles(spec)]):
        binary = compile_kernel(replace(spec, tile=tile), architecture, driver_version)
        if binary.shared_bytes <= shared_bytes and not binary.resources["STACK"]:
            yield binary


def fit(spec: KernelSpec, architecture: int, shared_bytes: int, driver_version: int | None = None) -> Binary:
    for found in fitting_tiles(spec, architecture, shared_bytes, driver_version):
        return found
    raise MachineError(f"No tile of the {spec.kernel} kernel at width {spec.outputs} fits sm_{architecture}.")
