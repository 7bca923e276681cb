"""From one picture's outputs to a class map, a matte or a depth map, as the libraries post-process them."""

import numpy as np
from PIL import Image

from swin_deploy.errors import InputError
from swin_deploy.pictures.resizing import interpolate
from swin_deploy.spec.arrays import Arrays
from swin_deploy.spec.sizes import Size
from swin_deploy.spec.tasks import QUERY_OUTPUTS, Task, sigmoid, softmax

Box = tuple[float, float, float, float]
"""Top, left, bottom and right, as shares of the model's input."""
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)
# Scores that are held at once while a class map is enlarged.
_BAND_VALUES = 2**22
_USUAL_NAMES = ("logits", "out", "predicted_depth", "reconstruction")


def has_queries(outputs: Arrays) -> bool:
    return all(name in outputs for name in QUERY_OUTPUTS)


def drawn_output(outputs: Arrays, task: Task | None) -> str:
    """The one that holds the result. A matting model lists its coarser guesses ahead of it."""
    maps = [name for name, values in outputs.items() if values.ndim in (2, 3)]
    usual = [name for name in maps if name in _USUAL_NAMES]
    if not usual and (not maps or (len(maps) > 1 and task != "matting")):
        raise InputError(
            f"{task} needs one output that is a map, or one named logits, and the model gives {', '.join(outputs)}."
        )
    name = usual[0] if usual else maps[-1]
    channels = len(outputs[name]) if outputs[name].ndim == 3 else 1
    if (task in ("matting", "depth") and channels > 1) or (task == "upscaling" and channels not in (1, 3, 4)):
        raise InputError(f"{name} has {channels} channels, which is no result of {task}.")
    return name


def _channels_last(values: np.ndarray) -> np.ndarray:
    return values[..., None] if values.ndim == 2 else np.moveaxis(values, 0, -1)


def _within(values: np.ndarray, box: Box) -> np.ndarray:
    """Without what stands for the input's padding."""
    height, width = values.shape[:2]
    top, left = int(box[0] * height), int(box[1] * width)
    return values[top : max(top + 1, round(box[2] * height)), left : max(left + 1, round(box[3] * width))]


def class_count(outputs: Arrays) -> int | None:
    """None for a model that gives the classes themselves."""
    if has_queries(outputs):
        return outputs[QUERY_OUTPUTS[0]].shape[-1] - 1
    values = _channels_last(outputs[drawn_output(outputs, "segmentation")])
    return max(values.shape[-1], 2) if values.dtype.kind == "f" else None


def _class_scores(outputs: Arrays, box: Box, mask_size: Size | None) -> np.ndarray:
    if not has_queries(outputs):
        return _within(_channels_last(outputs[drawn_output(outputs, "segmentation")]), box)
    logits, masks = outputs[QUERY_OUTPUTS[0]], _within(_channels_last(outputs[QUERY_OUTPUTS[1]]), box)
    # The last class means no object.
    chances = softmax(logits)[:, :-1]
    return sigmoid(interpolate(masks, mask_size, "bilinear") if mask_size else masks) @ chances


def class_map(
    outputs: Arrays, size: Size | None = None, box: Box = WHOLE, mask_size: Size | None = None, threshold: float = 0.0
) -> np.ndarray:
    """At this size, or else the outputs' own. With a single score, class 1 is what lies above `threshold`."""
    scores = _class_scores(outputs, box, mask_size)
    size = size or (scores.shape[0], scores.shape[1])
    if scores.dtype.kind != "f":
        return interpolate(scores.astype(np.float32), size, "centre")[..., 0].astype(np.uint16)
    scores, classes = np.ascontiguousarray(scores), np.empty(size, np.uint16)
    step = max(1, _BAND_VALUES // (size[1] * scores.shape[-1]))
    for top in range(0, size[0], step):
        band = interpolate(scores, size, "bilinear", (range(top, min(top + step, size[0])), range(size[1])))
        classes[top : top + step] = band.argmax(-1) if band.shape[-1] > 1 else band[..., 0] > threshold
    return classes


def class_picture(classes: np.ndarray) -> Image.Image:
    """Each pixel's value is its class, and a palette gives it a colour. Past 256 classes it is 16-bit grey."""
    if classes.max() > 255:
        return Image.fromarray(classes)
    picture = Image.fromarray(classes.astype(np.uint8))
    # Steps that share no factor with 256 give neighbouring classes distant colours.
    picture.putpalette((np.arange(256)[:, None] * [97, 57, 179] % 256).astype(np.uint8).tobytes())
    return picture


def matte(outputs: Arrays, size: Size, box: Box, gives_probabilities: bool) -> Image.Image:
    values = _within(_channels_last(outputs[drawn_output(outputs, "matting")]), box)
    opacity = interpolate(values if gives_probabilities else sigmoid(values), size, "bilinear")
    return to_picture(opacity)


def depth_picture(outputs: Arrays, size: Size, box: Box) -> Image.Image:
    """Stretched from black at its least value to white at its greatest."""
    depth = interpolate(_within(_channels_last(outputs[drawn_output(outputs, "depth")]), box), size, "bicubic")
    return to_picture((depth - depth.min()) / (np.ptp(depth) or 1))


def to_picture(values: np.ndarray) -> Image.Image:
    """From [rows, columns, channels] on a scale of 0 to 1."""
    pixels = np.rint(255 * values.clip(0, 1)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
