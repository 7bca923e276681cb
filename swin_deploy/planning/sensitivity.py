"""What fp16 does to each part: whether it could overflow, and how much error it adds to the outputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from swin_deploy.export.network import Choices, Network
from swin_deploy.kernels.execution import PreparedPart
from swin_deploy.kernels.levels import Choice, group
from swin_deploy.kernels.reference import run_reference
from swin_deploy.models.parts import NARROW_KINDS, Part
from swin_deploy.models.windows import MapSize
from swin_deploy.spec.arrays import PIXELS, Arrays, batch_of, rows
from swin_deploy.system.progress import track

# Pictures that were not scanned may go higher, hence a quarter of fp16's range.
SAFE_MAGNITUDE = 65504 / 4
_SAMPLE_SIDE = 224
_SAMPLE_PIXELS = 2 * _SAMPLE_SIDE**2
_PRODUCTS = (functional.linear, torch.matmul, Tensor.matmul, Tensor.__matmul__)


class _Products(TorchFunctionMode):
    """Hands every matrix product to `handle`."""

    def __init__(self, handle: Callable[[Callable[..., Tensor], Sequence[Any]], Tensor]) -> None:
        super().__init__()
        self.handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(func, args) if func in _PRODUCTS else func(*args, **kwargs or {})


class RangeScan:
    """A part runner that notes the largest value to enter or leave each part's products."""

    def __init__(self) -> None:
        self.peaks: dict[str, float] = {}

    def __call__(self, name: str, part: Part, x: Tensor, size: MapSize) -> Tensor:
        def observe(product: Callable[..., Tensor], operands: Sequence[Any]) -> Tensor:
            result = product(*operands)
            ends = [abs(float(end)) for tensor in (*operands[:2], result) for end in (tensor.amin(), tensor.amax())]
            self.peaks[name] = max(self.peaks.get(name, 0.0), *ends)
            return result

        if part.kind not in NARROW_KINDS:
            return part(x, size)
        with _Products(observe):
            return part(x, size)

    def overflowing(self) -> dict[str, float]:
        return {name: peak for name, peak in self.peaks.items() if peak > SAFE_MAGNITUDE}


def _summed_in_fp32(product: Callable[..., Tensor], operands: Sequence[Any]) -> Tensor:
    """As tensor cores do it. A CPU's own fp16 products are also very slow."""
    return product(*(None if operand is None else operand.float() for operand in operands)).to(operands[0].dtype)


def sample(network: Network, feed: Arrays) -> Arrays:
    """Little enough to be run once for each part. A Swin alone gets the pictures' middles, if it takes that size."""
    if network.outer is None:
        sides = feed[PIXELS].shape[2:]
        high, wide = (min(side, _SAMPLE_SIDE) for side in sides)
        if not network.islands[0].model.config.refusal((high, wide)):
            top, left = (sides[0] - high) // 2, (sides[1] - wide) // 2
            feed = {PIXELS: feed[PIXELS][:, :, top : top + high, left : left + wide]}
    area = math.prod(next(iter(feed.values())).shape[2:])
    return rows(feed, range(min(batch_of(feed), max(1, _SAMPLE_PIXELS // area))), batch_of(feed))


def added_errors(network: Network, feed: Arrays, names: Sequence[str], choices: Choices) -> dict[str, dict[str, float]]:
    """With each of these parts alone in fp16: each output's mean error, squared so that parts add up."""
    exact: dict[str, Tensor] = {}

    def remember(name: str, part: Part, x: Tensor, size: MapSize) -> Tensor:
        exact[name] = part(x, size)
        return exact[name]

    reference, order = network.run(feed, remember), list(exact)

    def error_with(narrow: str) -> dict[str, float]:
        def runner(name: str, part: Part, x: Tensor, size: MapSize) -> Tensor:
            if name != narrow:
                return exact[name] if order.index(name) < order.index(narrow) else part(x, size)
            with _Products(_summed_in_fp32):
                return PreparedPart(part, "fp16", choices.get(group(name, "fp16"), Choice("native")), run_reference)(
                    x, size
                )

        results = network.run(feed, runner)
        return {name: _squared_mean_error(results[name], values) for name, values in reference.items()}

    return {name: error_with(name) for name in track(names, "Ranking parts by the error they add")}


def _squared_mean_error(result: np.ndarray, exact: np.ndarray) -> float:
    relative = np.abs(result.astype(np.float64) - exact).mean() / max(1.0, np.abs(exact, dtype=np.float64).mean())
    return float(np.nan_to_num(relative, nan=1e15, posinf=1e15)) ** 2
