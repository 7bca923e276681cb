"""The kernels as TensorRT ahead-of-time plugins. Their PTX goes into the engine, which then runs without Python."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorrt as trt
import tensorrt.plugin as trtp

from swin_deploy.contract import INPUTS, NAMESPACE, PLUGIN_SHARED_BYTES, Kernel, KernelSpec
from swin_deploy.kernels.fitting import fit


def register_plugins(architecture: int, driver_version: int | None) -> None:
    """Once in a process."""
    for kernel in INPUTS:
        _register(kernel, architecture, driver_version)


def _signed(function: Callable[..., Any], parameters: dict[str, Any], returns: Any) -> Callable[..., Any]:
    """TensorRT reads a plugin's inputs and attributes from its callbacks' signatures."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    listed = [inspect.Parameter(name, kind, annotation=annotation) for name, annotation in parameters.items()]
    function.__signature__ = inspect.Signature(listed, return_annotation=returns)  # type: ignore[attr-defined]
    return function


def _register(kernel: Kernel, architecture: int, driver_version: int | None) -> None:
    def describe(*inputs: Any, spec: str) -> Any:
        parsed = KernelSpec.from_json(spec)
        shape = parsed.output_shape(tuple(inputs[0].shape_expr))
        return trtp.from_shape_expr(shape, trt.float16 if parsed.half_out else trt.float32)

    def launch(*arguments: Any) -> tuple[str, str, Any, Any]:
        x, *_, spec, _outputs, _tactic = arguments
        binary = fit(KernelSpec.from_json(spec), architecture, PLUGIN_SHARED_BYTES, driver_version)
        shape = tuple(x.shape_expr)
        grid = trtp.KernelLaunchParams(
            grid_x=binary.spec.programs(shape), block_x=binary.threads, shared_mem=binary.shared_bytes
        )
        scalars = trtp.SymIntExprs.from_tuple(tuple(map(trtp.SymInt32, binary.spec.scalars(shape))))
        return binary.name, binary.ptx, grid, scalars

    parameters = dict.fromkeys(INPUTS[kernel], trtp.TensorDesc) | {"spec": str}
    trtp.register(f"{NAMESPACE}::{kernel}")(_signed(describe, parameters, trtp.TensorDesc))
    parameters |= {"outputs": tuple[trtp.TensorDesc], "tactic": int}
    returns = tuple[str, str, trtp.KernelLaunchParams, trtp.SymExprs]
    trtp.aot_impl(f"{NAMESPACE}::{kernel}")(_signed(launch, parameters, returns))
