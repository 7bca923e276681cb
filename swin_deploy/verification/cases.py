"""The inputs that a comparison runs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from swin_deploy.errors import InputError
from swin_deploy.export.model import Model
from swin_deploy.pictures import Preprocessing, open_picture
from swin_deploy.spec.arrays import Arrays, at_size, batch_of, rows
from swin_deploy.spec.case import Case, Role
from swin_deploy.spec.options import PathLike
from swin_deploy.spec.precision import Precision
from swin_deploy.spec.sizes import Size, SizeRange, show
from swin_deploy.system.progress import track
from swin_deploy.verification import photographs
from swin_deploy.verification.photographs import Photographs
from swin_deploy.verification.variations import varied

# None is the traced batch, and the mix shows a batch that was frozen at any one size.
BATCHES = (3, 1, 4)
# Beyond these a picture holds tokens enough by itself, and fewer are run.
SMALL_PIXELS, LARGE_PIXELS = 400 * 400, 1200 * 1000
# Beyond this in one tensor, memory is short: a comparison holds each output several times.
LARGE_TENSOR_BYTES = 16 * 2**20
_FLAT_COLOURS = ((0, 0, 0), (255, 255, 255), (70, 130, 180))
_FIRST_SEED: dict[Role, int] = {"held out": 1, "choosing": 10_000, "flat": 20_000}


@dataclass(frozen=True)
class Cases:
    held_out: Sequence[Case]
    choosing: Sequence[Case] = ()
    flat: Sequence[Case] = ()
    calibration: Sequence[Case] = ()


def cases_for(model: Model, precision: Precision, images: PathLike | None) -> Cases:
    """All that planning and judging in this precision take."""
    sizes = model.card.sizes
    if precision == "int8" and (model.stored_cases or sizes is None):
        raise InputError("int8 needs a model that takes pictures. Export it from its source with --precision int8.")
    if model.stored_cases:
        held_out, choosing, flat = (_stored(model, images, role) for role in ("held out", "choosing", "flat"))
        return Cases(held_out, choosing, flat)
    if sizes is None:
        return Cases(_without_pictures(model, "held out"), _without_pictures(model, "choosing"))
    share_out = {"fp32": photographs.without_planning, "fp16": photographs.for_fp16, "int8": photographs.for_int8}
    roles = share_out[precision](images, sizes.usual)
    return Cases(
        held_out=list(_photographs(model, roles.held_out, "held out", sizes)),
        choosing=list(_photographs(model, roles.choosing, "choosing", sizes)),
        flat=[_flat(model, sizes.smallest)] if precision == "fp16" else [],
        calibration=list(_photographs(model, roles.calibration, "choosing", SizeRange.fixed(sizes.usual))),
    )


def every_case(model: Model, images: PathLike | None) -> Iterator[Case]:
    """One at a time, so that any number of pictures fits."""
    if model.stored_cases:
        return iter(_stored(model, images, "held out"))
    if model.card.sizes is None:
        return iter(_without_pictures(model, "held out"))
    return _photographs(model, photographs.every_picture(images), "held out", model.card.sizes, "Verifying")


def _stored(model: Model, images: PathLike | None, role: str) -> list[Case]:
    if images is not None:
        raise InputError("This model has only its stored references, so it cannot be checked on --images.")
    return [case for case in model.stored_cases if case.role == role]


def _photographs(model: Model, given: Photographs, role: Role, sizes: SizeRange, doing: str = "") -> Iterator[Case]:
    """Most run at one size, and one more at each other trial size. `doing` names the progress bar."""
    if not given:
        return
    main = sizes.usual if given.own else sizes.smallest
    queue, seeds = itertools.cycle([*given.own, *given.shipped]), itertools.count(_FIRST_SEED[role])
    shapes = [(batch, main) for batch in _batches(main, given, model.card.picture_bytes, role)]
    shapes += [(1, size) for size in sizes.trial_sizes() if size != main]
    for batch, size in track(shapes, doing) if doing else shapes:
        pictures = [open_picture(file) for file in itertools.islice(queue, batch)]
        yield Case(_feed(model, pictures, size, next(seeds)), role, show(size) if sizes.dynamic else None)


def _batches(size: Size, given: Photographs, picture_bytes: int, role: Role) -> Iterator[int]:
    pattern: tuple[int, ...]
    if picture_bytes > LARGE_TENSOR_BYTES and size[0] * size[1] <= LARGE_PIXELS:
        # Only the verdict needs to see a second batch.
        pattern, left = (1, 2) if role == "held out" else (1,), max(len(given.own), 3)
    elif size[0] * size[1] <= SMALL_PIXELS:
        pattern, left = BATCHES, max(len(given), sum(BATCHES[:2]))
    elif size[0] * size[1] <= LARGE_PIXELS:
        pattern, left = BATCHES[:2], max(len(given.own), BATCHES[0])
    else:
        pattern, left = (1,), max(len(given.own), 1)
    for batch in itertools.cycle(pattern):
        if left <= 0:
            return
        yield min(batch, left)
        left -= batch


def _flat(model: Model, size: Size) -> Case:
    if size[0] * size[1] <= SMALL_PIXELS:
        pictures = [Image.new("RGB", size[::-1], colour) for colour in _FLAT_COLOURS]
    else:
        bands = np.array(_FLAT_COLOURS, np.uint8)[:, None]
        pictures = [Image.fromarray(bands).resize(size[::-1], Image.Resampling.NEAREST)]
    return Case(_feed(model, pictures, size, _FIRST_SEED["flat"]), "flat")


def _without_pictures(model: Model, role: Role) -> list[Case]:
    return [Case(_other_inputs(model, batch, _FIRST_SEED[role] + at), role) for at, batch in enumerate(BATCHES)]


def _feed(model: Model, pictures: Sequence[Image.Image], size: Size, seed: int) -> Arrays:
    preprocessing = model.card.preprocessing or _like_example(model)
    raw = np.stack([trial_pixels(preprocessing, picture, size) for picture in pictures])
    pixels = raw if model.card.input_format == "uint8" else preprocessing.normalise(raw)
    others = _other_inputs(model, len(pictures), seed)
    if others and model.card.sizes and model.card.sizes.dynamic:
        others = at_size(others, size)
    return others | {model.card.inputs[0].name: pixels}


def _other_inputs(model: Model, batch: int, seed: int) -> Arrays:
    if not model.examples:
        return {}
    examples = rows(model.examples, range(batch), batch_of(model.examples))
    return {name: varied(example, seed) for name, example in examples.items()}


def _like_example(model: Model) -> Preprocessing:
    """Photographs with the example's own level and contrast, where the real preprocessing is unknown."""
    if not model.examples:
        raise InputError(f"{model.card.name} does not say how its pictures are prepared. Give --source.")
    example = model.examples[model.card.inputs[0].name]
    std = 0.25 / (float(example.std()) or 1.0)
    mean = 0.45 - float(example.mean()) * std
    return Preprocessing("cover", mean=(mean,) * example.shape[1], std=(std,) * example.shape[1])


def trial_pixels(preprocessing: Preprocessing, picture: Image.Image, size: Size) -> np.ndarray:
    """Raw pixels for a comparison, where any varied values serve: channels that a photograph lacks repeat its own."""
    channels = len(preprocessing.mean)
    if channels in (1, 3) or (channels, picture.mode) in ((2, "LA"), (4, "RGBA")):
        return preprocessing.pixels(picture, size)
    in_colour = replace(preprocessing, mean=(0.5,) * 3, std=(0.5,) * 3, pad_colour=None)
    return in_colour.pixels(picture, size)[..., np.arange(channels) % 3]
