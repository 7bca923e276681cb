"""Running an artifact on pictures."""

import collections
import contextlib
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from PIL import Image

from swin_deploy.accuracy import Arrays, probabilities
from swin_deploy.errors import InputError, first_line
from swin_deploy.options import PathLike
from swin_deploy.pictures import find_pictures, open_picture
from swin_deploy.serving.artifacts import Artifact
from swin_deploy.serving.batching import in_batches
from swin_deploy.sizes import SizeLike, check_batch, parse_size, show

Picture = PathLike | Image.Image
Pictures = Picture | Iterable[Picture]
# The pixels in a batch that nobody chose. A CPU is fastest with what fits its cache.
_BATCH_PIXELS = {True: 4 * 224 * 224, False: 64 * 224 * 224}


@dataclass(frozen=True)
class Label:
    index: int
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    picture: str
    labels: tuple[Label, ...] = ()
    """The likeliest first. Empty unless the model is a classifier."""
    outputs: Arrays = field(default_factory=dict)
    error: str | None = None
    """Why the picture could not be read."""


class Predictor:
    """An engine or ONNX file, with the checkpoint's own preprocessing and labels."""

    def __init__(self, path: PathLike, *, batch: int | None = None, image_size: SizeLike | None = None) -> None:
        self.artifact = Artifact.read(path)
        self.manifest, sizes = self.artifact.manifest, self.artifact.manifest.sizes
        self.size = parse_size(image_size) if image_size else self.manifest.usual_size
        if sizes and self.size and self.size not in sizes:
            raise InputError(f"{path} takes pictures of {sizes}, not {show(self.size)}.")
        if batch is not None:
            check_batch(batch, self.size or (1, 1))
        stack = contextlib.ExitStack()
        self._run, self.device = stack.enter_context(self.artifact.running())
        self.close = weakref.finalize(self, stack.close)
        usual = _BATCH_PIXELS[self.device == "CPU"] // (self.size[0] * self.size[1] if self.size else 224 * 224)
        self.batch = min(max(batch or usual, self.artifact.batch_range[0]), self.artifact.batch_range[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __call__(self, inputs: Pictures | np.ndarray | Mapping[str, np.ndarray]) -> Arrays:
        """Every output by name, for pictures or for arrays that are already prepared. An unreadable picture raises."""
        if isinstance(inputs, np.ndarray | Mapping):
            return self.run(inputs)
        results = []
        for prediction in self.stream(inputs):
            if prediction.error:
                raise InputError(prediction.error)
            results.append(prediction.outputs)
        if not results:
            raise InputError("No pictures were given.")
        return {name: np.stack([result[name] for result in results]) for name in results[0]}

    def run(self, inputs: np.ndarray | Mapping[str, np.ndarray]) -> Arrays:
        """Prepared arrays of any batch: a large one is split, and one below an engine's minimum is filled up."""
        feed = self._checked(dict(inputs) if isinstance(inputs, Mapping) else {self.manifest.inputs[0].name: inputs})
        return in_batches(self._run, self.manifest, self.artifact.batch_range[0], self.batch, feed)

    def _checked(self, feed: Arrays) -> Arrays:
        if feed.keys() != {tensor.name for tensor in self.manifest.inputs}:
            raise InputError(f"The model's inputs are: {'; '.join(map(str, self.manifest.inputs))}.")
        for tensor in self.manifest.inputs:
            array, sizes = np.asarray(feed[tensor.name]), self.manifest.sizes
            sides = dict(zip(tensor.shape, array.shape, strict=False))
            fits = array.ndim == len(tensor.shape) and all(
                isinstance(want, str) or want == have for want, have in zip(tensor.shape, array.shape, strict=False)
            )
            # Raw pixels given to a model that takes normalised ones, or the reverse, would run and be wrong.
            if not fits or not array.size or array.dtype.kind != np.dtype(tensor.dtype).kind:
                raise InputError(f"The model takes {tensor}, not {array.dtype} {list(array.shape)}.")
            if sizes and "height" in sides and (size := (sides["height"], sides["width"])) not in sizes:
                raise InputError(f"The model takes pictures of {sizes}, not {show(size)}.")
            feed[tensor.name] = array.astype(tensor.dtype, copy=False)
        return feed

    def prepare(self, picture: Picture) -> np.ndarray:
        """One picture as the artifact takes it, without the batch axis."""
        assert self.manifest.preprocessing and self.size
        opened = open_picture(picture)
        try:
            return self.manifest.preprocessing.prepare(opened, self.size, self.manifest.input_format)
        except (ValueError, InputError) as error:
            raise InputError(f"{picture} cannot be prepared: {first_line(error)}") from error

    def predict(self, pictures: Pictures, top_k: int = 5) -> list[Prediction]:
        return list(self.stream(pictures, top_k))

    def stream(self, pictures: Pictures, top_k: int = 5) -> Iterator[Prediction]:
        """In order, in constant memory. An unreadable picture gives a prediction with an `error`."""
        if top_k < 1:
            raise InputError(f"--top-k must be at least 1, not {top_k}.")
        for batch in self.batches(pictures):
            ready = [array for _, array in batch if isinstance(array, np.ndarray)]
            outputs, rows = self.run(np.stack(ready)) if ready else {}, itertools.count()
            for picture, array in batch:
                if isinstance(array, InputError):
                    yield Prediction(str(picture), error=str(array))
                else:
                    row = next(rows)
                    own = {name: values[row].copy() for name, values in outputs.items()}
                    yield Prediction(str(picture), self._labels(own.get("logits"), top_k), own)

    def batches(self, pictures: Pictures) -> Iterator[list[tuple[Picture, np.ndarray | InputError]]]:
        """Threads decode the next two batches while the caller runs this one."""
        if not (self.manifest.preprocessing and self.size) or len(self.manifest.inputs) > 1:
            raise InputError(
                f"{self.artifact.path} does not say how pictures are prepared. Give Predictor prepared arrays."
            )
        given = [pictures] if isinstance(pictures, str | os.PathLike | Image.Image) else pictures
        each = (
            found for item in given for found in ([item] if isinstance(item, Image.Image) else find_pictures([item]))
        )
        queue: collections.deque[tuple[Picture, Future[np.ndarray | InputError]]] = collections.deque()
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            while True:
                queue += (
                    (picture, pool.submit(self._attempt, picture))
                    for picture in itertools.islice(each, 3 * self.batch - len(queue))
                )
                if not queue:
                    return
                taken = [queue.popleft() for _ in range(min(self.batch, len(queue)))]
                yield [(picture, future.result()) for picture, future in taken]

    def _attempt(self, picture: Picture) -> np.ndarray | InputError:
        try:
            return self.prepare(picture)
        except InputError as error:
            return error

    def _labels(self, logits: np.ndarray | None, top_k: int) -> tuple[Label, ...]:
        if logits is None or logits.ndim != 1:
            return ()
        names, chances = self.manifest.labels, probabilities(logits)
        best = map(int, np.argsort(-logits, kind="stable")[:top_k])
        return tuple(Label(index, names[index] if names else f"class {index}", float(chances[index])) for index in best)
