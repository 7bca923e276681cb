"""Checking the arrays that a caller has prepared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from swin_deploy.artifacts.card import ModelCard
from swin_deploy.errors import InputError, first_line
from swin_deploy.spec.arrays import Arrays
from swin_deploy.spec.sizes import show


def is_array(value: object) -> bool:
    """A NumPy array or a torch tensor, told without importing torch."""
    return hasattr(value, "shape") and hasattr(value, "dtype")


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"The input is not an array that NumPy can hold: {first_line(error)}") from error


def stacked(given: Sequence[Any]) -> np.ndarray:
    rows = [as_array(row) for row in given]
    if len({(row.shape, row.dtype) for row in rows}) > 1:
        raise InputError("The arrays in a list must have one shape and one type.")
    return np.stack(rows)


def checked(feed: Arrays, card: ModelCard) -> Arrays:
    """In the types that the model takes."""
    if feed.keys() != {tensor.name for tensor in card.inputs}:
        raise InputError(f"The model's inputs are: {'; '.join(map(str, card.inputs))}.")
    for tensor in card.inputs:
        array, sizes = as_array(feed[tensor.name]), card.sizes
        sides = dict(zip(tensor.shape, array.shape, strict=False))
        fits = array.ndim == len(tensor.shape) and all(
            isinstance(want, str) or want == have for want, have in zip(tensor.shape, array.shape, strict=False)
        )
        # Raw pixels given to a model that takes normalised ones, or the reverse, would run and be wrong.
        if not fits or not array.size or array.dtype.kind != np.dtype(tensor.dtype).kind:
            raise InputError(f"The model takes {tensor}, not {array.dtype} {list(array.shape)}.")
        if sizes and "height" in sides:
            size = sides["height"], sides["width"]
            if size not in sizes:
                raise InputError(f"The model takes pictures of {sizes}, not {show(size)}.")
        feed[tensor.name] = array.astype(tensor.dtype, copy=False)
        if not np.isfinite(array).all():
            raise InputError(f"The input {tensor.name} holds values that are not finite.")
        if array.dtype.kind in "iu" and array.dtype != tensor.dtype and (feed[tensor.name] != array).any():
            raise InputError(f"The input {tensor.name} holds values that do not fit in {tensor.dtype}.")
    batches = {len(feed[tensor.name]) for tensor in card.inputs if tensor.shape[:1] == ("batch",)}
    if len(batches) > 1:
        raise InputError(f"The inputs must share one batch, not {' and '.join(map(str, sorted(batches)))}.")
    return feed
