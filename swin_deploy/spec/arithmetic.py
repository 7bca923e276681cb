"""How many multiplications each part of a Swin takes, for one picture."""

import math
from collections.abc import Iterator

from swin_deploy.spec.architecture import SwinConfig
from swin_deploy.spec.precision import PLAIN_FP16, PrecisionPlan
from swin_deploy.spec.sizes import Size


def multiplications(config: SwinConfig, size: Size) -> Iterator[tuple[str, int]]:
    """By part name. Norms, padding and the head are too small to count."""
    for index, (stage, sides) in enumerate(zip(config.stages, config.map_sizes(size), strict=True)):
        values = math.prod(sides) * stage.width
        if index == 0 and config.stem:
            yield "stem", values * config.stem.channels * math.prod(config.stem.patch)
        if stage.merged_from:
            yield config.merge_name(index), values * 4 * stage.merged_from
        for block in range(stage.depth):
            name = config.block_name(index, block)
            yield f"{name}_attention", values * (4 * stage.width + 2 * math.prod(stage.window))
            yield f"{name}_mlp", values * 2 * stage.hidden


def fp16_share(plan: PrecisionPlan, by_part: dict[str, int]) -> float:
    narrow = [name for name in by_part if plan.mode(name) in PLAIN_FP16 and not name.endswith("stem")]
    return sum(by_part[name] for name in narrow) / sum(by_part.values())
