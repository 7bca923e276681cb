"""The real kernels on the CPU, under Triton's interpreter.

Triton chooses between its compiler and its interpreter when it is imported, so the interpreter gets its own process.
"""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Self

import torch

from swin_deploy.children import python_child
from swin_deploy.contract import KernelSpec
from swin_deploy.errors import MachineError


class Interpreter:
    def __enter__(self) -> Self:
        self.process = python_child(
            __name__, environment={"TRITON_INTERPRET": "1"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def __call__(self, spec: KernelSpec, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump((spec, [tensor.contiguous().numpy() for tensor in inputs]), self.process.stdin)
            self.process.stdin.flush()
            return torch.from_numpy(pickle.load(self.process.stdout))
        except (EOFError, BrokenPipeError) as error:
            raise MachineError(
                f"Triton's interpreter stopped in the {spec.kernel} kernel; its error is above."
            ) from error


def _serve() -> None:
    from swin_deploy.kernels.device.constants import Constants
    from swin_deploy.kernels.entries import ENTRIES

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        spec, arrays = pickle.load(sys.stdin.buffer)
        shape = arrays[0].shape
        # NaN shows up any element that the kernel never stores.
        out = torch.full(spec.output_shape(shape), torch.nan, dtype=getattr(torch, spec.output_type))
        inputs = map(torch.tensor, arrays)
        ENTRIES[spec.kernel][(spec.programs(shape),)](*inputs, *spec.scalars(shape), out, Constants(spec))
        pickle.dump(out.numpy(), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
