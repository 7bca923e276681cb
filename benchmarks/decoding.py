"""Decoding and preparing a 12-megapixel JPEG, exactly and with fast decoding: `python -m benchmarks.decoding`."""

import functools
import io
import statistics

import numpy as np
from PIL import Image

from swin_deploy.pictures import Preprocessing, open_picture, picture_files
from swin_deploy.system.latency import sample, wall_clock
from swin_deploy.timing.contenders import table

PREPROCESSING, SIZE, NEEDED_SIDE = Preprocessing("cover", 0.9), (224, 224), 249


def prepare(jpeg: bytes, needed_side: int | None) -> np.ndarray:
    return PREPROCESSING.pixels(open_picture(io.BytesIO(jpeg), needed_side=needed_side), SIZE)


def large_jpeg() -> bytes:
    """An enlarged photograph, with a sensor's noise so that it compresses as a real one does."""
    enlarged = np.asarray(Image.open(picture_files(None)[0]).resize((4000, 3000)))
    noisy = enlarged + np.random.default_rng(0).normal(0, 3, enlarged.shape)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


if __name__ == "__main__":
    photograph = large_jpeg()
    rows, exact = [], prepare(photograph, None).astype(int)
    for name, needed in (("exact", None), ("--fast-decode", NEEDED_SIDE)):
        run = functools.partial(prepare, photograph, needed)
        rows.append(
            [name, f"{statistics.median(sample(wall_clock(run), 2)):.0f}", f"{np.abs(run() - exact).mean():.2f}"]
        )
    print(table(["decoding", "milliseconds", "mean difference, in levels of 255"], rows))
