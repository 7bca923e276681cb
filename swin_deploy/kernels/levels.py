"""How far a part can be fused, and the choice that is made for it."""

import re
from dataclasses import dataclass
from typing import Literal

from swin_deploy.models.parts import AttentionPart, HalfBlock, MergePart, MlpPart, Part, StemPart
from swin_deploy.spec.contract import Tile, tile_width
from swin_deploy.spec.precision import Mode

Level = Literal["fused", "linear", "library", "attention", "native"]
"""One kernel for the part; our GEMMs with their norms and epilogues; library GEMMs with one kernel between them; our
attention kernel alone; no kernel."""
MAX_FUSED_WIDTH = 256
MAX_FUSED_SPLIT_WIDTH = 128
MAX_FUSED_HEAD_WIDTH = 32
MAX_FUSED_TOKENS = 64
# A wider merge takes several programs a row, and each would work out the norm again.
MAX_FUSED_MERGE_WIDTH = 192
MAX_NORMED_ROW = 384
MAX_HEAD_WIDTH = 128


@dataclass(frozen=True)
class Choice:
    level: Level
    tiles: tuple[Tile, ...] = ()
    """One for each kernel call, or none for the first guesses."""


def group(name: str, mode: Mode) -> str:
    """A stage's blocks have the same shapes, so they share one choice."""
    return re.sub(r"_block\d+", "", name) + f":{mode}"


def levels(part: Part, mode: Mode, for_plugins: bool = True) -> list[Level]:
    """The levels that cover this part, in the order of preference when nothing has been timed.

    Between a half block's GEMMs, TensorRT fuses the norm and the residual itself. PyTorch needs `library` for that.
    """
    if mode in ("centred", "fp32"):
        return ["native"]
    if isinstance(part, StemPart):
        return ["fused", "native"]
    if isinstance(part, MergePart):
        return _merge_levels(part, mode)
    if isinstance(part, MlpPart):
        return _mlp_levels(part, mode, for_plugins)
    if isinstance(part, AttentionPart):
        return _attention_levels(part, mode, for_plugins)
    return ["native"]


def _fits_one_kernel(part: HalfBlock, mode: Mode) -> bool:
    widest = MAX_FUSED_SPLIT_WIDTH if mode == "split" else MAX_FUSED_WIDTH
    # Rows of a multiple of four channels stay aligned for vector loads.
    return part.input_width % 4 == 0 and part.input_width <= widest


def _merge_levels(part: MergePart, mode: Mode) -> list[Level]:
    if mode == "split":
        return ["fused", "native"]
    if part.reduction.weight.shape[1] > MAX_FUSED_MERGE_WIDTH:
        return ["library", "fused", "native"]
    return ["fused", "library", "native"]


def _mlp_levels(part: MlpPart, mode: Mode, for_plugins: bool) -> list[Level]:
    if part.activation.name != "gelu":
        return ["native"]
    unfused: list[Level]
    if mode == "split":
        unfused = ["linear", "native"]
    elif for_plugins:
        unfused = ["native", "linear"]
    else:
        unfused = ["library", "linear", "native"]
    return ["fused", *unfused] if _fits_one_kernel(part, mode) else unfused


def _attention_levels(part: AttentionPart, mode: Mode, for_plugins: bool) -> list[Level]:
    windows = part.windows
    if windows.head_width > MAX_HEAD_WIDTH:
        return ["native"]
    if mode == "split":
        return ["linear", "native"]
    unfused: list[Level] = ["attention" if for_plugins else "library", "linear", "native"]
    head_tile = tile_width(windows.head_width)
    heads_fit = head_tile <= MAX_FUSED_HEAD_WIDTH and windows.heads * head_tile <= MAX_FUSED_WIDTH
    if _fits_one_kernel(part, mode) and heads_fit and windows.windowing.tokens <= MAX_FUSED_TOKENS:
        return ["fused", *unfused]
    return unfused
