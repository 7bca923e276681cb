"""Learning how a live block, merge or stage is called and which rules it follows, by running it beside ours."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from swin_deploy.checkpoints.dialects import SHIFTINGS
from swin_deploy.conversion import calling
from swin_deploy.conversion.calling import Convention, Template
from swin_deploy.conversion.chains import with_config
from swin_deploy.conversion.reading import resolution
from swin_deploy.errors import InputError, first_line
from swin_deploy.models.layers import ACTIVATIONS
from swin_deploy.models.swin import Swin, run_part
from swin_deploy.spec.rule import Rule
from swin_deploy.spec.sizes import Size, show
from swin_deploy.verification.tally import Tally

Candidate = TypeVar("Candidate")
# Of the fp32 limit. Rounding alone stays below it, so no other candidate need be tried.
_EXACT = 0.05
# Microsoft's; transformers' V2, which adds that twice; and one that stands for minus infinity, and fits in fp16.
MASK_VALUES = (-100.0, -200.0, -10_000.0)


@dataclass(frozen=True)
class Behaviour:
    """All that a stand-in needs besides the arithmetic."""

    convention: Convention
    template: Template
    only_size: Size | None = None
    """The one map that it was seen to be right for, where the original bakes its mask."""


class Probe:
    """The original, run on random maps. `shapes` gives a result's NHWC tensors by name, for a map's size."""

    def __init__(
        self, original: nn.Module, width: int, shapes: Callable[[Size], dict[str, tuple[int, ...]]], **options: Any
    ) -> None:
        self._original, self._width, self._shapes, self._options = original, width, shapes, options
        self.own_size = resolution(original)
        self._results: dict[Size, dict[str, Any] | None] = {}

    def find_convention(self, size: Size) -> Size:
        """At this size, or else the original's own. Returns the one that ran."""
        failure = "it returns no tokens"
        for tried in filter(None, (size, self.own_size)):
            for convention in calling.conventions(self._original):
                try:
                    result = self._call(convention, self.tokens(tried))
                except Exception as error:  # The model's own code runs here, and may raise anything.
                    failure = first_line(error)
                    continue
                empty = {name: torch.empty(shape, device="meta") for name, shape in self._shapes(tried).items()}
                shapes = {name: convention.from_map(tensor).shape for name, tensor in empty.items()}
                self.convention, self.template = convention, calling.described(result, shapes, tried)
                found = dict(calling.named(self.template, result))
                if found.keys() & shapes.keys():
                    self._results[tried] = found
                    return tried
        raise InputError(f"it is called in no known way ({failure})")

    def tokens(self, size: Size) -> Tensor:
        device = next(self._original.parameters()).device
        return torch.randn(1, *size, self._width, generator=torch.Generator().manual_seed(0)).to(device)

    def _call(self, convention: Convention, x: Tensor) -> Any:
        # A copy, since some blocks change their own window for good when they meet a small map.
        configs = [vars(inner).get("config") for inner in self._original.modules()]
        shared = {id(kept): kept for kept in (*self._original.parameters(), *self._original.buffers(), *configs)}
        return convention.call(copy.deepcopy(self._original, shared), x, **self._options)

    def runs(self, size: Size) -> bool:
        if size not in self._results:
            try:
                result = self._call(self.convention, self.tokens(size))
                self._results[size] = dict(calling.named(self.template, result))
            except Exception:  # It does not take such a map.
                self._results[size] = None
        return self._results[size] is not None

    def share(self, size: Size, compute: Callable[[Tensor], dict[str, Tensor]]) -> float:
        """Of the fp32 limit, by which our NHWC results differ from the original's."""
        ours = {name: self.convention.from_map(x) for name, x in compute(self.tokens(size)).items()}
        shares = []
        for name, expected in (self._results[size] or {}).items():
            if name in ours:
                tally = Tally(name)
                tally.add(expected.cpu().numpy(), ours[name].cpu().numpy())
                shares.append(tally.judge(Rule()).share)
            elif expected != calling.sides(size)[name]:
                shares.append(math.inf)
        return max(shares)

    def mask_value(self, size: Size) -> float:
        """Random tokens hardly show it. With equal ones, a query's scores differ by the mask and little else."""
        with _ScoreSpread() as seen:
            self._call(self.convention, self.tokens((1, 1)).expand(1, *size, -1).contiguous())
        if seen.spread > 5 * -MASK_VALUES[1]:
            return MASK_VALUES[2]
        return MASK_VALUES[1] if seen.spread > -sum(MASK_VALUES[:2]) / 2 else MASK_VALUES[0]


class _ScoreSpread(TorchFunctionMode):
    spread = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, scores = getattr(func, "__name__", ""), None
        if name == "softmax":
            scores = args[0]
        elif name == "scaled_dot_product_attention":
            scores = (kwargs or {}).get("attn_mask", args[3] if len(args) > 3 else None)
        if scores is not None and scores.is_floating_point():
            self.spread = max(self.spread, float((scores.amax(-1) - scores.amin(-1)).max()))
        return func(*args, **kwargs or {})


def closest(candidates: Iterable[Candidate], share: Callable[[Candidate], float]) -> tuple[Candidate, float]:
    tried = []
    for candidate in candidates:
        tried.append((candidate, share(candidate)))
        if tried[-1][1] <= _EXACT:
            break
    return min(tried, key=lambda pair: pair[1])


def run_swin(swin: Swin, x: Tensor) -> Tensor:
    """On any map, whatever the original accepts."""
    return swin.run(x, (x.shape[1], x.shape[2]), run_part)["tokens"]


def learn_blocks(
    original: nn.Module, blocks: Swin, merge: Swin | None = None, **options: Any
) -> tuple[Swin, Behaviour]:
    """`original` is one block, or a stage with its merge. Returns `blocks` with the rules that it follows."""
    stage = blocks.config.stages[0]
    high, wide = stage.window

    def shapes(size: Size) -> dict[str, tuple[int, ...]]:
        return {"tokens": (1, *size, stage.width)} | (_merged_shape(merge, size) if merge else {})

    def share(candidate: Swin, sizes: Sequence[Size]) -> float:
        def compute(x: Tensor) -> dict[str, Tensor]:
            tokens = run_swin(candidate, x)
            return {"tokens": tokens} | ({"merged": run_swin(merge, tokens)} if merge else {})

        return max(probe.share(size, compute) for size in sizes)

    # Its sides and their halves all differ, so a result's numbers are told apart. A merge may need even sides.
    whole = 2 * high, (6 if merge else 3) * wide
    padded, small = (high + 1, 2 * wide + 1), (max(high - 1, 1), 2 * wide)
    probe = Probe(original, stage.width, shapes, **options)
    first = probe.find_convention(whole)
    config = blocks.config
    shiftings = SHIFTINGS if any(stage.shift) else SHIFTINGS[:1]
    if any(stage.shift):
        config = replace(config, mask_value=probe.mask_value(first))
    configs = [
        replace(config, activation=activation, shift_rule=rule, pad_order=order)
        for activation in ACTIVATIONS
        for rule, order in shiftings
    ]

    def best_on(sizes: Sequence[Size]) -> tuple[Swin, float]:
        return closest((with_config(blocks, config) for config in configs), lambda swin: share(swin, sizes))

    behaviour, error = Behaviour(probe.convention, probe.template), math.inf
    if first == whole:
        # One window down and several across, and the reverse, tell the shift rules apart.
        sizes = [whole, *filter(probe.runs, (padded, (high, 2 * wide), (2 * high, wide)))]
        best, error = best_on(sizes)
    if error > 1 and probe.own_size and probe.runs(probe.own_size):
        best, error = best_on([probe.own_size])
        behaviour = replace(behaviour, only_size=probe.own_size)
    if error > 1:
        raise InputError(f"its results differ from ours by {error:.3g} times the fp32 limit, under every known rule")
    if behaviour.only_size:
        return best, behaviour
    if not probe.runs(padded):
        return with_config(best, replace(best.config, accepts="whole_windows")), behaviour
    if not probe.runs(small) or share(best, [small]) > 1:
        return with_config(best, replace(best.config, accepts="window_or_more")), behaviour
    return best, behaviour


def _merged_shape(merge: Swin, size: Size) -> dict[str, tuple[int, ...]]:
    return {"merged": (1, *merge.config.map_sizes(size)[0], merge.config.stages[0].width)}


def learn_merge(original: nn.Module, readings: Sequence[Swin]) -> tuple[Swin, Behaviour]:
    probe = Probe(original, readings[0].config.input_width, lambda size: _merged_shape(readings[0], size))
    even, odd = (6, 10), (5, 7)
    first = probe.find_convention(even)
    sizes = [first, *filter(probe.runs, [odd])]

    def share(swin: Swin) -> float:
        return max(probe.share(size, lambda x: {"merged": run_swin(swin, x)}) for size in sizes)

    best, error = closest(readings, share)
    if error > 1:
        raise InputError(f"its results differ from ours on maps of {' or '.join(map(show, sizes))}")
    return best, Behaviour(probe.convention, probe.template, None if first == even else first)
