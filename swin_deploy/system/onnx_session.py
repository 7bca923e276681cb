"""An onnxruntime session."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from swin_deploy.errors import InputError, RunRefused, first_line

if TYPE_CHECKING:
    import onnx

    InMemory = tuple[onnx.ModelProto, dict[str, np.ndarray]]
    """A model, and the weights that it marks as external."""


class Session:
    """onnxruntime, with the device that it really took."""

    def __init__(
        self, model: "Path | InMemory", gpu: bool = False, optimise: bool = True, frugal: bool = False
    ) -> None:
        """A `frugal` one hands its memory back after each run, instead of keeping it for the next."""
        import onnxruntime

        # The variable is read only once, and the program may have imported onnxruntime before swin_deploy.
        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(4)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Spinning threads would take the cores from PyTorch and from picture decoding between runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = options.enable_mem_pattern = not frugal
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": "0"}))
        given: str | bytes
        if isinstance(model, Path):
            name, given = model.name, str(model)
        else:
            name, given = "the graph", model[0].SerializeToString()
            # onnxruntime has copied these by the time that the session exists.
            weights = [
                onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(one, order="C")) for one in model[1].values()
            ]
            if weights:
                options.add_external_initializers(list(model[1]), weights)
        try:
            self.session = onnxruntime.InferenceSession(given, options, providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(f"onnxruntime cannot load {name}: {first_line(error)}") from error
        self.on_gpu = self.session.get_providers()[0] == "CUDAExecutionProvider"
        self.output_names = [output.name for output in self.session.get_outputs()]

    def resident(self, feed: dict[str, np.ndarray]) -> Callable[[], None]:
        """A run whose inputs and outputs stay on the GPU, for timing."""
        import onnxruntime

        binding = self.session.io_binding()
        for name, array in feed.items():
            binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda"))
        for name in self.output_names:
            binding.bind_output(name, "cuda")
        return lambda: self.session.run_with_iobinding(binding)

    def __call__(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            results = self.session.run(None, {name: np.asarray(array, order="C") for name, array in feed.items()})
        except Exception as error:
            raise RunRefused(f"onnxruntime cannot run this input: {' '.join(str(error).split())[:300]}") from error
        return dict(zip(self.output_names, results, strict=True))
