"""Running and timing an engine."""

import contextlib
import ctypes
import logging
import math
import threading
from pathlib import Path
from typing import Any, Self

import numpy as np

from swin_deploy.accuracy import Arrays
from swin_deploy.engines import backends
from swin_deploy.engines.cuda import call, driver, enter_context, require_gpu
from swin_deploy.engines.sidecar import EngineRecord
from swin_deploy.errors import InputError, MachineError
from swin_deploy.latency import Measure, wall_clock

log = logging.getLogger(__name__)


def open_engine(plan: Path, record: EngineRecord) -> "Engine":
    """Refuses, with the command that rebuilds it, an engine that was made for another machine."""
    gpu = require_gpu("Running an engine", "Without one, use the ONNX file.")
    version = backends.library(record.target.backend).__version__
    if reason := backends.mismatch(record.target, version, gpu):
        raise MachineError(f"{plan} cannot run here: {reason}. Run: {record.rebuild_command(plan)}")
    return Engine(plan, record.target.backend)


class _Buffer:
    """Device memory with a pinned mirror on the host."""

    def __init__(self, size: int) -> None:
        self.size = max(size, 1)
        self.device, self.host = call("cuMemAlloc", self.size), call("cuMemAllocHost", self.size)

    def view(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        memory = (ctypes.c_byte * self.size).from_address(int(self.host))
        return np.frombuffer(memoryview(memory), dtype, math.prod(shape)).reshape(shape)

    def free(self) -> None:
        call("cuMemFree", self.device)
        call("cuMemFreeHost", self.host)


class Engine:
    def __init__(self, plan: Path, backend: backends.Backend) -> None:
        enter_context()
        trt = backends.library(backend)
        self._logger = trt.Logger(trt.Logger.ERROR)
        trt.init_libnvinfer_plugins(self._logger, "")
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
        self._context = self._engine and self._engine.create_execution_context()
        if self._context is None:
            raise MachineError(f"{backends.TITLES[backend]} cannot load {plan}; its reason is above.")
        names = [self._engine.get_tensor_name(at) for at in range(self._engine.num_io_tensors)]
        self._types = {name: np.dtype(trt.nptype(self._engine.get_tensor_dtype(name))) for name in names}
        self._outputs = [name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
        self._inputs = [name for name in names if name not in self._outputs]
        self._stream = call("cuStreamCreate", int(driver().CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._events = call("cuEventCreate", 0), call("cuEventCreate", 0)
        self._buffers: dict[str, _Buffer] = {}
        self._views: Arrays = {}
        self._graph: Any = None
        self._runs = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        enter_context()
        self._drop_graph()
        self._views.clear()
        while self._buffers:
            self._buffers.popitem()[1].free()
        self._context = self._engine = None
        for event in self._events:
            call("cuEventDestroy", event)
        call("cuStreamDestroy", self._stream)

    def __call__(self, feed: Arrays) -> Arrays:
        with self._lock:
            enter_context()
            if any(name not in self._views or self._views[name].shape != feed[name].shape for name in self._inputs):
                self._bind(feed)
            for name in self._inputs:
                self._views[name][...] = feed[name]
            self._round_trip()
            self._runs += 1
            if self._runs == 2:
                # A shape that comes twice is likely to stay, and its first run has made TensorRT's lazy allocations.
                self._capture()
            return {name: self._views[name].copy() for name in self._outputs}

    def _bind(self, feed: Arrays) -> None:
        self._drop_graph()
        self._views.clear()
        self._runs = 0
        for name in self._inputs:
            if not self._context.set_input_shape(name, feed[name].shape):
                raise InputError(f"{name} of shape {list(feed[name].shape)} is outside the engine's profile.")
        for name, dtype in self._types.items():
            shape = tuple(self._context.get_tensor_shape(name))
            if min(shape, default=0) < 0:
                raise InputError(f"The shape of {name} depends on the input's values, which is not supported.")
            if name not in self._buffers or self._buffers[name].size < math.prod(shape) * dtype.itemsize:
                if name in self._buffers:
                    self._buffers.pop(name).free()
                self._buffers[name] = _Buffer(math.prod(shape) * dtype.itemsize)
            self._context.set_tensor_address(name, int(self._buffers[name].device))
            self._views[name] = self._buffers[name].view(shape, dtype)

    def _enqueue(self) -> None:
        if self._graph is not None:
            call("cuGraphLaunch", self._graph, self._stream)
        elif not self._context.execute_async_v3(int(self._stream)):
            raise MachineError("The engine did not run; TensorRT's reason is above.")

    def _round_trip(self) -> None:
        for name in self._inputs:
            call(
                "cuMemcpyHtoDAsync",
                self._buffers[name].device,
                self._buffers[name].host,
                self._views[name].nbytes,
                self._stream,
            )
        self._enqueue()
        for name in self._outputs:
            call(
                "cuMemcpyDtoHAsync",
                self._buffers[name].host,
                self._buffers[name].device,
                self._views[name].nbytes,
                self._stream,
            )
        call("cuStreamSynchronize", self._stream)

    def _capture(self) -> None:
        call("cuStreamBeginCapture", self._stream, driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        enqueued = self._context.execute_async_v3(int(self._stream))
        with contextlib.suppress(MachineError):
            graph = call("cuStreamEndCapture", self._stream)
            self._graph = call("cuGraphInstantiate", graph, 0) if enqueued else None
            call("cuGraphDestroy", graph)
        if self._graph is None:
            log.warning("This engine cannot be captured, and runs without a CUDA graph.")

    def _drop_graph(self) -> None:
        if self._graph is not None:
            call("cuGraphExecDestroy", self._graph)
            self._graph = None

    def clocks(self, feed: Arrays) -> tuple[Measure, Measure]:
        """For this input: on the GPU alone, by CUDA events, and from pinned host memory back to it."""
        self(feed)
        self(feed)
        start, end = self._events

        def on_gpu() -> float:
            call("cuEventRecord", start, self._stream)
            self._enqueue()
            call("cuEventRecord", end, self._stream)
            call("cuEventSynchronize", end)
            return call("cuEventElapsedTime", start, end)

        return on_gpu, wall_clock(self._round_trip)
