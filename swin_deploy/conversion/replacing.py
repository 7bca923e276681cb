"""Finding each Swin in a model, and putting ours in its place."""

import copy
import inspect
import logging
from dataclasses import dataclass, field

import torch
from torch import nn

from swin_deploy.checkpoints.adapters import merge_adapters
from swin_deploy.conversion import reading
from swin_deploy.conversion.chains import continues, joined
from swin_deploy.conversion.probing import Behaviour, learn_blocks, learn_merge
from swin_deploy.conversion.reading import Place
from swin_deploy.conversion.stand_ins import ALWAYS_PARTITION, Block, Merge, StandIn, Whole, WholeStage
from swin_deploy.errors import InputError
from swin_deploy.models.swin import Swin, true_fp32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Converted:
    model: nn.Module
    unconverted: tuple[str, ...]
    """A sentence on each block or merge that stays as it was."""


def convert(model: nn.Module) -> nn.Module:
    """A copy of `model` in eval mode, with the blocks and merges of each Swin replaced by ours.

    Each replacement is checked against what it replaces. One that cannot be reproduced stays, with a warning.
    """
    return convert_and_report(model).model


def convert_and_report(model: nn.Module) -> Converted:
    if not isinstance(model, nn.Module):
        raise InputError(f"convert takes a torch.nn.Module, not a {type(model).__name__}.")
    holder = nn.ModuleDict({"model": copy.deepcopy(model)}).eval()
    merge_adapters(holder)
    walk = _Walk()
    with torch.no_grad(), true_fp32():
        holder["model"] = walk.replaced(holder["model"], "")
    if not walk.found_a_swin:
        raise InputError(f"This {type(model).__name__} holds no Swin: none of its modules has a window attention.")
    unconverted = tuple(f"Not converted, since {why}: {', '.join(paths)}." for why, paths in walk.left.items())
    for sentence in unconverted:
        log.warning("%s", sentence)
    return Converted(holder["model"], unconverted)


@dataclass
class _Walk:
    """Goes through a model in order, and counts each Swin's stages on the way."""

    left: dict[str, list[str]] = field(default_factory=dict)
    """The paths of what stays, by the reason."""
    found_a_swin: bool = False
    _stage: int = 0
    _width: int = 0
    _stage_stays: bool = False

    def replaced(self, module: nn.Module, path: str, place: Place | None = None) -> nn.Module:
        """`place` is given for a block."""
        if isinstance(module, StandIn | Whole | Swin):
            self.found_a_swin = True
            return Whole(module) if isinstance(module, Swin) else module
        try:
            if place or reading.is_block(module):
                self.found_a_swin = True
                block = _block(module, place or Place(1))
                self._stage_stays = False
                return block
            if reading.is_merge(module, self._width):
                if self._stage_stays:
                    # A video Swin's merge would pass for a picture's, and then be handed a fifth axis.
                    raise InputError("the stage ahead of this merge stays")
                swin, behaviour = _merge(module, self._stage + 1, self._width)
                return Merge(module, behaviour, swin)
            if reading.is_window_attention(module):
                self.found_a_swin = True
                raise InputError("the block around this attention is no Swin's")
            if blocks := _masked_blocks(module):
                self.found_a_swin = True
                return self._stage_or_its_blocks(module, blocks, path)
        except InputError as error:
            self.left.setdefault(str(error).rstrip("."), []).append(path or "the model itself")
            return module
        self._replace_children(module, path)
        return module

    def _stage_or_its_blocks(self, stage: nn.Module, blocks: list[nn.Module], path: str) -> nn.Module:
        counted = self._stage, self._width
        try:
            return _whole_stage(stage, blocks, self._next_stage(blocks[0]))
        except InputError:
            if any(found.default is found.empty for found in _mask_parameters(blocks[0])):
                raise
        # The mask is optional, and a stand-in refuses one that it is given.
        self._stage, self._width = counted
        self._replace_children(stage, path)
        return stage

    def _replace_children(self, parent: nn.Module, path: str) -> None:
        blocks = 0
        for name, child in list(parent.named_children()):
            place = None
            if reading.is_block(child):
                blocks += 1
                place = Place(self._next_stage(child) if blocks == 1 else self._stage, blocks)
            setattr(parent, name, self.replaced(child, f"{path}.{name}".lstrip("."), place))

    def _next_stage(self, first_block: nn.Module) -> int:
        """Widths never fall within a Swin, so a narrower stage starts another one."""
        width = reading.width_of(first_block)
        self._stage = 1 if width < self._width else self._stage + 1
        self._width, self._stage_stays = width, True
        return self._stage


def _runnable(original: nn.Module) -> nn.Module:
    """In fp32, as it is compared."""
    for name, inner in original.named_modules():
        hooks = (*inner._forward_hooks.values(), *inner._forward_pre_hooks.values())
        if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks):
            where = f" on {name}" if name else ""
            raise InputError(f"it has a forward hook{where}, which would no longer run")
    is_fp32 = all(weight.dtype == torch.float32 for weight in original.parameters())
    return original if is_fp32 else copy.deepcopy(original).float()


def _device(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def _block(original: nn.Module, place: Place) -> Block:
    read, probed = reading.read_block(original, place).to(_device(original)), _runnable(original)
    swin, behaviour = learn_blocks(probed, read)
    always_partitioning = swin
    if ALWAYS_PARTITION in inspect.signature(original.forward).parameters:
        always_partitioning, _ = learn_blocks(probed, read, always_partition=True)
    return Block(original, behaviour, swin, always_partitioning)


def _merge(original: nn.Module, stage: int, width: int) -> tuple[Swin, Behaviour]:
    readings = [swin.to(_device(original)) for swin in reading.read_merge(original, Place(stage), width)]
    return learn_merge(_runnable(original), readings)


def _masked_blocks(stage: nn.Module) -> list[nn.Module]:
    """Its blocks, if it hands them their mask. They then mean nothing without it."""
    lists = [child for child in stage.children() if isinstance(child, nn.ModuleList | nn.Sequential)]
    blocks = [block for block in lists[0] if reading.is_block(block)] if len(lists) == 1 else []
    if not blocks or type(stage).forward in (nn.Module.forward, nn.Sequential.forward):
        return []
    return blocks if _mask_parameters(blocks[0]) else []


def _mask_parameters(block: nn.Module) -> list[inspect.Parameter]:
    parameters = inspect.signature(block.forward).parameters.values()
    return [found for found in parameters if "mask" in found.name and found.name != "head_mask"]


def _whole_stage(original: nn.Module, blocks: list[nn.Module], stage: int) -> WholeStage:
    chain: list[Swin] = []
    for number, block in enumerate(blocks, 1):
        read = reading.read_block(block, Place(stage, number))
        if chain and not continues(chain, read):
            raise InputError("its blocks differ, or do not shift in turn")
        chain.append(read)
    width = chain[0].config.input_width
    merges = [child for child in original.children() if reading.is_merge(child, width)]
    merge = _merge(merges[0], stage + 1, width)[0] if merges else None
    swin, behaviour = learn_blocks(_runnable(original), joined(chain).to(_device(original)), merge)
    return WholeStage(original, behaviour, swin, merge)
