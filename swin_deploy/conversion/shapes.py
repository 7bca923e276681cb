"""Naming a V1 block's or a merge's tensors by their shapes, for a copy of Swin that has names of its own.

These are guesses, and `probing` keeps one only if it gives the original's results.
"""

import math
from collections.abc import Mapping

from torch import Tensor, nn

_ATTENTION_LAYERS = {2: ("qkv", "proj"), 4: ("query", "key", "value", "proj")}


def _children(module: nn.Module, kind: type[nn.Module]) -> list[nn.Module]:
    return [child for child in module.children() if isinstance(child, kind)]


def _leaves(layers: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    return {f"{name}.{leaf}": tensor for name, layer in layers.items() for leaf, tensor in layer.named_parameters()}


def table_window(table: Tensor) -> int | None:
    """The side of the square window that has this position table."""
    offsets = math.isqrt(len(table)) if table.ndim == 2 else 0
    return (offsets + 1) // 2 if offsets % 2 and offsets**2 == len(table) else None


def block_tensors(module: nn.Module) -> dict[str, Tensor] | None:
    """By common name, if it holds two norms, an attention with a position table, an MLP, and no other weight."""
    norms = _children(module, nn.LayerNorm)
    if len(norms) != 2:
        return None
    linears = [inner for inner in module.modules() if isinstance(inner, nn.Linear)]
    # Only the MLP's second layer reads more than a token's width.
    closing = [at for at, layer in enumerate(linears) if (layer.in_features,) != norms[0].normalized_shape]
    if len(closing) != 1 or closing == [0] or len(linears) - 2 not in _ATTENTION_LAYERS:
        return None
    fc2, fc1 = linears.pop(closing[0]), linears.pop(closing[0] - 1)
    attention = dict(zip(_ATTENTION_LAYERS[len(linears)], linears, strict=True))
    tensors = _leaves({"norm1": norms[0], "norm2": norms[1], "fc1": fc1, "fc2": fc2, **attention})
    others = [weight for weight in module.parameters() if all(weight is not known for known in tensors.values())]
    if len(others) != 1 or not table_window(others[0]):
        return None
    return tensors | {"table": others[0]}


def merge_tensors(module: nn.Module, width: int) -> dict[str, Tensor] | None:
    """By common name, if it is a norm and a product that takes four tokens of this width."""
    norms, linears = _children(module, nn.LayerNorm), _children(module, nn.Linear)
    if len(norms) != 1 or len(linears) != 1 or linears[0].in_features != 4 * width or linears[0].bias is not None:
        return None
    tensors = _leaves({"norm": norms[0], "reduction": linears[0]})
    return tensors if len(tensors) == len(list(module.parameters())) else None
