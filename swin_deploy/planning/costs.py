"""What widening a part costs, and which parts are worth it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from swin_deploy.export.network import Network
from swin_deploy.spec.precision import Mode

# What a part in fp32 moves besides, for each value of its result, by TensorRT-RTX's log. Attention is then unfused.
_ADDED_BYTES = {"attention": 100, "mlp": 30, "merge": 10}
# About what a GPU multiplies in fp32 while it moves a byte.
_MULTIPLICATIONS_A_BYTE = 8


def added_times(network: Network, multiplications: Mapping[str, int], modes: Mapping[str, Mode]) -> dict[str, int]:
    """For each part in its mode, in the time of one multiplication. Only good enough to rank them."""
    times = {}
    for name, part, size in network.sized_parts():
        if name in modes:
            values = math.prod(size) * part.input_width
            moved = _ADDED_BYTES[part.kind] * values if modes[name] == "fp32" else 0
            times[name] = multiplications[name] + _MULTIPLICATIONS_A_BYTE * moved
    return times


def cheapest(errors: Mapping[str, float], times: Mapping[str, int], factor: float) -> list[str]:
    """The parts that remove the most error for their time, best first, until the rest should leave `factor` of it.

    `errors` are squared, since independent errors add that way.
    """
    ranked = sorted(errors, key=lambda name: errors[name] / times[name], reverse=True)
    if factor == 0:
        # After a NaN: the parts that give one alone, or else the worse half.
        return [name for name in ranked if errors[name] >= 1] or ranked[: math.ceil(len(ranked) / 2)]
    removed = np.cumsum([errors[name] for name in ranked])
    return ranked[: 1 + int(np.searchsorted(removed, removed[-1] * (1 - factor**2)))]


def affordable(ranked: Sequence[str], sizes: Mapping[str, int], budget: float) -> list[str]:
    """The first part, and each later one that still fits."""
    chosen = [ranked[0]]
    for name in ranked[1:]:
        if sum(sizes[part] for part in (*chosen, name)) <= budget:
            chosen.append(name)
    return chosen
