"""What a model's output means."""

from typing import Literal, get_args

import numpy as np

Task = Literal["classification", "multi-label", "regression", "segmentation", "matting", "depth", "upscaling"]
TASKS: tuple[Task, ...] = get_args(Task)
PICTURE_TASKS = ("segmentation", "matting", "depth", "upscaling")
"""Those whose result is a picture."""
QUERY_OUTPUTS = ("class_queries_logits", "masks_queries_logits")
"""MaskFormer's and Mask2Former's: a class and a mask for each query."""


def scores(logits: np.ndarray, task: Task | None, gives_probabilities: bool = False) -> np.ndarray:
    """Probabilities along the last axis, or the values themselves where they are final already."""
    values = logits.astype(np.float64)
    if task == "regression" or gives_probabilities:
        return values
    # A softmax over one logit would always give 1.
    if task == "multi-label" or values.shape[-1] == 1:
        return sigmoid(values)
    return softmax(values)


def sigmoid(values: np.ndarray) -> np.ndarray:
    """Cannot overflow, and keeps the order of very small results."""
    decayed = np.exp(-np.abs(values))
    return np.where(values < 0, decayed, 1) / (1 + decayed)


def softmax(values: np.ndarray) -> np.ndarray:
    weights = np.exp(values - values.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
