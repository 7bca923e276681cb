"""What a checkpoint file holds: its tensors under their full paths, and whatever was saved beside them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from swin_deploy.checkpoints.unpickling import PickledArray, read_pickled
from swin_deploy.errors import InputError, first_line

MAX_NESTING = 4


@dataclass(frozen=True)
class Container:
    tensors: dict[str, torch.Tensor]
    """A slash separates a wrapper's key from what it wraps: `state_dict/module.head.weight`."""
    extras: dict[Any, Any]


def read_container(files: Sequence[Path]) -> Container:
    tensors: dict[str, torch.Tensor] = {}
    extras: dict[Any, Any] = {}
    for path in files:
        try:
            content = _read(path)
            tensors.update(_tensors(content, "", MAX_NESTING))
        except InputError:
            raise
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise InputError(f"{path} {_diagnosis(path, error)}") from error
        extras.update(content)
    return Container(tensors, extras)


def _read(path: Path) -> dict[Any, Any]:
    content = safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else read_pickled(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a checkpoint: it holds no named tensors.")
    return content


def _diagnosis(path: Path, error: Exception) -> str:
    if not path.is_file():
        return "is missing."
    if not isinstance(error, PermissionError) and path.stat().st_size < 1024 and b"git-lfs" in path.read_bytes():
        return "is a Git LFS pointer, not the weights. Run: git lfs pull"
    return f"is truncated, damaged or not a checkpoint ({first_line(error)[:120]})."


def _tensors(content: dict[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in content.items():
        if isinstance(value, PickledArray):
            value = value.tensor()
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value
        elif isinstance(value, dict) and depth:
            yield from _tensors(value, f"{prefix}{key}/", depth - 1)
