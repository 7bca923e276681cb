"""Taking pictures from a caller, and preparing them in threads."""

import collections
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from swin_deploy.errors import InputError, first_line
from swin_deploy.pictures import find_pictures, open_picture
from swin_deploy.serving.feeds import is_array
from swin_deploy.spec.options import PathLike

Picture = PathLike | Image.Image | IO[bytes]
Pictures = Picture | Iterable[Picture]
Content = Path | Image.Image | io.BytesIO | InputError
Taken = tuple[Path | str, Content]
"""A picture's name, and content that the caller can no longer change."""
Batch = list[tuple[Path | str, np.ndarray | InputError]]
_THREADS = min(16, os.cpu_count() or 1)


def take(pictures: Any) -> Iterator[Taken]:
    is_one = isinstance(pictures, str | bytes | os.PathLike | Mapping) or hasattr(pictures, "read")
    if is_one or is_array(pictures) or not isinstance(pictures, Iterable):
        pictures = [pictures]
    return _each_picture(pictures)


def take_for_later(pictures: Pictures) -> Iterator[Taken]:
    """The caller goes on before the first result is asked for, so what it already holds is copied now."""
    taken = take(pictures)
    given = pictures if isinstance(pictures, list | tuple) else [pictures]
    if any(isinstance(item, Image.Image) or hasattr(item, "read") for item in given):
        return iter(list(taken))
    return taken


def opened(name: Path | str, content: Content, needed: int | None = None) -> Image.Image | InputError:
    """With `needed`, a JPEG may be scaled down as far as this side."""
    if isinstance(content, Image.Image | InputError):
        return content
    try:
        return open_picture(content, str(name), needed)
    except InputError as error:
        return InputError(str(error))  # A new one, since the traceback holds on to the picture's memory.


def prepared_batches(
    taken: Iterator[Taken], prepare: Callable[[Path | str, Content], np.ndarray | InputError], size: int
) -> Iterator[Batch]:
    """Threads decode the next two batches while the caller runs this one."""
    queue: collections.deque[tuple[Path | str, Future[np.ndarray | InputError]]] = collections.deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        while True:
            for name, content in itertools.islice(taken, 3 * size - len(queue)):
                queue.append((name, pool.submit(prepare, name, content)))
                # Copies of whole pictures are large, so no more of them wait than the threads can work on.
                if not isinstance(content, Path) and len(queue) > _THREADS:
                    queue[-1 - _THREADS][1].result()
            if not queue:
                return
            batch = [queue.popleft() for _ in range(min(size, len(queue)))]
            yield [(name, future.result()) for name, future in batch]


def _each_picture(given: Iterable[Any]) -> Iterator[Taken]:
    for number, item in enumerate(given, 1):
        if isinstance(item, str | os.PathLike):
            yield from ((path, path) for path in find_pictures([item]))
        else:
            yield snapshot(item, number)


def snapshot(picture: Any, number: int) -> Taken:
    """On the caller's own thread, before it can seek, close or draw on the picture."""
    own_name = getattr(picture, "filename", None) or getattr(picture, "name", None)
    name = own_name if isinstance(own_name, str) else f"picture {number}"
    if isinstance(picture, Image.Image):
        try:
            return name, open_picture(picture, name)
        except InputError as error:
            return name, error
    if hasattr(picture, "read") and not isinstance(picture, io.TextIOBase):
        try:
            if hasattr(picture, "seekable") and picture.seekable():
                picture.seek(0)  # As Pillow does: a buffer that was just written stands at its end.
            return name, io.BytesIO(picture.read())
        except (OSError, ValueError) as error:
            return name, InputError(f"{name} cannot be read: {first_line(error)}")
    raise InputError(
        f"A picture is a path, a Pillow image or a binary file, not {type(picture).__name__}. Use Image.fromarray for "
        "raw pixels, io.BytesIO for a file's bytes, and Predictor.run for prepared arrays."
    )
