"""Knowing a live Swin block or merge by its tensors, and reading it into ours. `probing` then checks the reading."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from swin_deploy.checkpoints import folding, position_bias
from swin_deploy.checkpoints.architecture import read_stage, version_of
from swin_deploy.checkpoints.keys import BLOCK_KEYS, MERGE_KEYS, common_name
from swin_deploy.conversion import shapes
from swin_deploy.errors import InputError
from swin_deploy.models.swin import Swin
from swin_deploy.spec.architecture import Origin, Output, SwinConfig
from swin_deploy.spec.sizes import Size

TOKENS = (Output(name="tokens", kind="tokens", stage=0),)


@dataclass(frozen=True)
class Place:
    """In its Swin, counting from 1."""

    stage: int
    block: int = 1


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters()
    yield from module.named_buffers()


def is_block(module: nn.Module) -> bool:
    """Whether it holds a window attention among its children, with the norms that go around one."""
    return _has_block_names(module) or shapes.block_tensors(module) is not None


def _has_block_names(module: nn.Module) -> bool:
    names = {common_name(key, BLOCK_KEYS) for key, _ in _own_tensors(module)} if _has_norm(module) else set()
    return "norm1.weight" in names and bool(names & {"table", "logit_scale"})


def width_of(block: nn.Module) -> int:
    tensors = shapes.block_tensors(block) or dict(block.named_parameters())
    return next(tensor for name, tensor in tensors.items() if "norm" in name).numel()


def is_merge(module: nn.Module, width: int) -> bool:
    """`width` is that of the stage ahead of it."""
    is_named = isinstance(getattr(module, "reduction", None), nn.Linear) and _has_norm(module)
    return is_named or shapes.merge_tensors(module, width) is not None


def _has_norm(module: nn.Module) -> bool:
    return any("norm" in name for name, _ in module.named_children())


def is_window_attention(module: nn.Module) -> bool:
    names = {name for name, _ in module.named_parameters(recurse=False)}
    has_position_mlp = any("mlp" in name for name, _ in module.named_children())
    return "relative_position_bias_table" in names or ("logit_scale" in names and has_position_mlp)


def _hint(module: nn.Module, *names: str) -> Any:
    """The outermost attribute with one of these names, or None."""
    found = (vars(inner).get(name) for inner in module.modules() for name in names)
    return next((value for value in found if value is not None), None)


def _pair(value: Any, what: str) -> Size:
    sides = [value] * 2 if not isinstance(value, Sequence) else value
    if len(sides) != 2:
        raise InputError(f"its {what} has {len(sides)} axes, as in a video or 3-D Swin")
    return int(sides[0]), int(sides[1])


def resolution(module: nn.Module) -> Size | None:
    """The map that it was built for, if it notes one."""
    found = getattr(module, "input_resolution", None)
    return _pair(found, "map") if isinstance(found, Sequence) else None


def _tensors(
    module: nn.Module, table: dict[str, str], prefix: str, by_shape: dict[str, Tensor] | None
) -> dict[str, Tensor]:
    """By their names if a dialect has them all, and otherwise as their shapes suggest."""
    tensors = {}
    for key, tensor in _own_tensors(module):
        name = common_name(key, table)
        if name is None and by_shape:
            return {prefix + guess: weight for guess, weight in by_shape.items()}
        if name is None:
            raise InputError(f"it holds {key}, which no known Swin has")
        tensors[prefix + name] = tensor
    return tensors


def _window_and_shift(block: nn.Module, tensors: dict[str, Tensor]) -> tuple[Size, Size]:
    stated = _hint(block, "window_size")
    if stated is None and "0.0.table" in tensors:
        stated = shapes.table_window(tensors["0.0.table"])
    if stated is None:
        raise InputError("it does not state its window_size")
    window, shift = _pair(stated, "window"), _hint(block, "shift_size")
    if shift is None:
        settings = (value for inner in block.modules() for name, value in vars(inner).items() if "shift" in name)
        is_shifted = any(isinstance(value, int) and value for value in settings)
        shift = [side // 2 for side in window] if is_shifted else 0
    return window, _pair(shift, "shift")


def _eps(module: nn.Module) -> float:
    found = {inner.eps for inner in module.modules() if isinstance(inner, nn.LayerNorm)}
    if len(found) != 1:
        raise InputError("its norms are not LayerNorms with one epsilon")
    return found.pop()


def read_block(block: nn.Module, place: Place) -> Swin:
    """As a Swin from tokens to tokens. What only its behaviour shows is left at the usual."""
    tensors = _tensors(block, BLOCK_KEYS, "0.0.", shapes.block_tensors(block))
    window, shift = _window_and_shift(block, tensors)
    config = SwinConfig(
        version=version_of(tensors),
        stem=None,
        stages=(replace(read_stage(tensors, 0), window=window, shift=shift),),
        outputs=TOKENS,
        eps=_eps(block),
        first_stage=place.stage,
        first_block=place.block,
        first_shifts=any(shift),
    )
    if config.version == 1:
        scale = _hint(block, "scale", "scaling")
        origin = Origin(table_windows=(window,), qk_scale=scale if isinstance(scale, float) else None)
    elif "0.0.coordinates" in tensors:
        _, trained_window = position_bias.windows_of_coordinates(tensors["0.0.coordinates"].float().cpu())
        origin = Origin(table_windows=(trained_window,))
    else:
        raise InputError("it lacks V2's relative_coords_table")
    return Swin(config, folding.fold(folding.Tensors(tensors), config, origin))


def read_merge(merge: nn.Module, place: Place, width: int) -> list[Swin]:
    """With each order that a merged token's channels may have."""
    tensors = _tensors(merge, MERGE_KEYS, "0.merge.", shapes.merge_tensors(merge, width))
    stage = read_stage(tensors, 0)
    normalises_first = len(tensors["0.merge.norm.weight"]) == 4 * stage.merged_from
    config = SwinConfig(
        version=1 if normalises_first else 2,
        stem=None,
        stages=(stage,),
        outputs=TOKENS,
        merge_eps=_eps(merge),
        first_stage=place.stage,
    )
    origins = (Origin(table_windows=(), merges_by_channel=by_channel) for by_channel in (False, True))
    return [Swin(config, folding.fold(folding.Tensors(tensors), config, origin)) for origin in origins]
