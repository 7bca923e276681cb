"""Running an artifact on pictures."""

import contextlib
import itertools
import math
import numbers
import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from swin_deploy.artifacts.artifact import Artifact
from swin_deploy.errors import InputError, first_line
from swin_deploy.runners.batching import in_batches
from swin_deploy.runners.deployed import deployed
from swin_deploy.serving.drawing import result_of
from swin_deploy.serving.feeds import checked, is_array, stacked
from swin_deploy.serving.taking import (
    Batch,
    Content,
    Picture,
    Pictures,
    Taken,
    opened,
    prepared_batches,
    snapshot,
    take,
    take_for_later,
)
from swin_deploy.spec.arrays import Arrays
from swin_deploy.spec.options import PathLike
from swin_deploy.spec.sizes import SizeLike, check_batch, clamp, default_batches, parse_size, show
from swin_deploy.spec.tasks import PICTURE_TASKS, scores

# The pixels in a batch that nobody chose. A CPU is fastest with what fits its cache.
_CPU_BATCH_PIXELS = 4 * 224 * 224
_GPU_BATCH_PIXELS = 64 * 224 * 224


@dataclass(frozen=True)
class Label:
    index: int
    label: str
    probability: float
    """For a regression model, the value itself."""


@dataclass(frozen=True)
class Prediction:
    picture: str
    labels: tuple[Label, ...] = ()
    """The likeliest first; for regression, every value in the model's order. Empty unless the model has logits."""
    outputs: Arrays = field(default_factory=dict)
    error: str | None = None
    """Why the picture could not be read, or has no usable result."""
    result: Image.Image | None = None
    """For segmentation, matting, depth and upscaling: the picture that `predict --save` writes."""


class Predictor:
    """An engine or ONNX file, with the checkpoint's own preprocessing and labels."""

    def __init__(
        self,
        path: PathLike,
        *,
        batch: int | None = None,
        image_size: SizeLike | None = None,
        fast_decode: bool = False,
    ) -> None:
        """With `fast_decode`, large JPEGs are scaled down as they are decoded, which changes their pixels a little."""
        self.fast_decode = fast_decode
        self.artifact = Artifact.read(path)
        self.manifest, sizes = self.artifact.manifest, self.artifact.manifest.sizes
        self.size = parse_size(image_size) if image_size else self.manifest.usual_size
        self._asked_size = self.size if image_size else None
        if sizes and self.size and self.size not in sizes:
            raise InputError(f"{path} takes pictures of {sizes}, not {show(self.size)}.")
        if batch is not None:
            check_batch(batch, self.size or (1, 1))
        stack = contextlib.ExitStack()
        self._run = stack.enter_context(deployed(self.artifact))
        self.device = self._run.device
        self.close = weakref.finalize(self, stack.close)
        self.batch = clamp(batch or self._usual_batch(), *self.artifact.batch_range)

    def _usual_batch(self) -> int:
        height, width = self.size or (224, 224)
        pixels = _CPU_BATCH_PIXELS if self.device == "CPU" else _GPU_BATCH_PIXELS
        _, _, most = default_batches(self.manifest.sizes, self.manifest.picture_bytes)
        return min(pixels // (height * width), most) if self.manifest.picture_bytes else pixels // (height * width)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __call__(self, inputs: Pictures | np.ndarray | Mapping[str, np.ndarray]) -> Arrays:
        """Every output by name, for pictures or for arrays that are already prepared. An unreadable picture raises."""
        if isinstance(inputs, Mapping) or is_array(inputs):
            return self.run(inputs)  # type: ignore[arg-type]
        if isinstance(inputs, list | tuple) and inputs and all(map(is_array, inputs)):
            return self.run(stacked(inputs))
        if self.manifest.task == "upscaling":
            raise InputError("An upscaler takes each picture at its own size. Use predict(), and read each `result`.")
        self._check_takes_pictures()
        results = []
        for prediction in self._predictions(take(inputs), 1):
            if prediction.error:
                raise InputError(prediction.error)
            results.append(prediction.outputs)
        if not results:
            raise InputError("No pictures were given.")
        return {name: np.stack([result[name] for result in results]) for name in results[0]}

    def run(self, inputs: np.ndarray | Mapping[str, np.ndarray]) -> Arrays:
        """Prepared arrays of any batch: a large one is split, and one below an engine's minimum is filled up."""
        outputs = self._outputs(inputs)
        problem = _not_finite(outputs)
        if problem:
            raise InputError(problem)
        return outputs

    def _outputs(self, inputs: np.ndarray | Mapping[str, np.ndarray]) -> Arrays:
        if not self.close.alive:
            raise InputError("This Predictor is closed.")
        given = dict(inputs) if isinstance(inputs, Mapping) else {self.manifest.inputs[0].name: inputs}
        feed = checked(given, self.manifest)
        return in_batches(self._run, self.manifest, self.artifact.batch_range[0], self.batch, feed)

    def prepare(self, picture: Picture) -> np.ndarray:
        """One picture as the artifact takes it, without the batch axis."""
        self._check_takes_pictures()
        if isinstance(picture, str | os.PathLike):
            result = self._attempt(Path(picture), Path(picture))
        else:
            result = self._attempt(*snapshot(picture, 1))
        if isinstance(result, InputError):
            raise result
        return result

    def predict(self, pictures: Pictures, top_k: int = 5) -> list[Prediction]:
        self._check_takes_pictures()
        return list(self._results(take(pictures), _checked_top_k(top_k)))

    def stream(self, pictures: Pictures, top_k: int = 5) -> Iterator[Prediction]:
        """In order, in constant memory. An unreadable picture gives a prediction with an `error`."""
        self._check_takes_pictures()
        return self._results(take_for_later(pictures), _checked_top_k(top_k))

    def batches(self, pictures: Pictures) -> Iterator[Batch]:
        """Each picture's path or name, with its prepared array or its error."""
        self._check_takes_pictures()
        return prepared_batches(take_for_later(pictures), self._attempt, self.batch)

    def _check_takes_pictures(self) -> None:
        if not (self.manifest.preprocessing and self.size) or len(self.manifest.inputs) > 1:
            raise InputError(
                f"{self.artifact.path} does not say how pictures are prepared. Give Predictor prepared arrays."
            )

    def _attempt(self, name: Path | str, content: Content) -> np.ndarray | InputError:
        assert self.manifest.preprocessing and self.size
        # The longer side, since a picture may yet be turned.
        needed = math.ceil(max(self.size) / self.manifest.preprocessing.crop_fraction) if self.fast_decode else None
        picture = opened(name, content, needed)
        if isinstance(picture, InputError):
            return picture
        try:
            return self.manifest.preprocessing.prepare(picture, self.size, self.manifest.input_format)
        except (ValueError, MemoryError, InputError) as error:
            return InputError(f"{name} cannot be prepared: {first_line(error)}")

    def _results(self, taken: Iterator[Taken], top_k: int) -> Iterator[Prediction]:
        if self.manifest.task in PICTURE_TASKS:
            return itertools.starmap(self._drawn, taken)
        return self._predictions(taken, top_k)

    def _drawn(self, name: Path | str, content: Content) -> Prediction:
        """One at a time, since each picture may have an input size of its own, and its outputs are large."""
        picture = opened(name, content)
        if isinstance(picture, InputError):
            return Prediction(str(name), error=str(picture))
        try:
            result, outputs = result_of(self.run, self.manifest, picture, self._asked_size)
        except (MemoryError, InputError) as error:
            return Prediction(str(name), error=f"{name} has no result: {first_line(error)}")
        return Prediction(str(name), outputs=outputs, result=result)

    def _predictions(self, taken: Iterator[Taken], top_k: int) -> Iterator[Prediction]:
        for batch in prepared_batches(taken, self._attempt, self.batch):
            ready = [array for _, array in batch if isinstance(array, np.ndarray)]
            outputs = self._outputs(np.stack(ready)) if ready else {}
            for output, values in outputs.items():
                if values.shape[:1] != (len(ready),):
                    raise InputError(f"The output {output} has no row for each picture. Use Predictor.run.")
            rows = itertools.count()
            for name, array in batch:
                if isinstance(array, InputError):
                    yield Prediction(str(name), error=str(array))
                else:
                    row = next(rows)
                    yield self._prediction(
                        str(name), {key: values[row].copy() for key, values in outputs.items()}, top_k
                    )

    def _prediction(self, name: str, outputs: Arrays, top_k: int) -> Prediction:
        problem = _not_finite(outputs)
        if problem:
            return Prediction(name, error=f"{name} has no result. {problem}")
        return Prediction(name, self._labels(outputs.get("logits"), top_k), outputs)

    def _labels(self, logits: np.ndarray | None, top_k: int) -> tuple[Label, ...]:
        if logits is None or logits.ndim > 1:
            return ()
        logits = np.atleast_1d(logits)  # A model with one logit often squeezes its axis away.
        values = scores(logits, self.manifest.task, self.manifest.gives_probabilities)
        if self.manifest.task == "regression":
            kind, order = "output", list(range(len(logits)))
        else:
            kind, order = "class", np.argsort(-logits, kind="stable")[:top_k].tolist()
        names = self.manifest.labels
        return tuple(Label(at, names[at] if at < len(names) else f"{kind} {at}", float(values[at])) for at in order)


def _checked_top_k(top_k: int) -> int:
    if not isinstance(top_k, numbers.Integral) or top_k < 1:
        raise InputError(f"--top-k must be at least 1, not {top_k!r}.")
    return top_k


def _not_finite(outputs: Arrays) -> str | None:
    for name, values in outputs.items():
        if not np.isfinite(values).all():
            return f"The model's {name} is not finite. Run `swin-deploy verify` with --images to find the cause."
    return None
