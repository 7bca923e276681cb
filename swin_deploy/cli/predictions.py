"""Printing and saving predictions as they arrive."""

import io
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from swin_deploy import storage
from swin_deploy.cli.running import Console
from swin_deploy.errors import InputError
from swin_deploy.serving.predictor import Prediction

log = logging.getLogger(__name__)


def print_predictions(console: Console, predictions: Iterable[Prediction], device: str, save: str | None) -> None:
    log.info("Running on: %s", device)
    entries, number = [], 0
    for number, prediction in enumerate(predictions, 1):
        if prediction.error:
            log.error("%s", prediction.error)
            console.status = InputError.exit_status
        elif save:
            content = io.BytesIO()
            np.savez(content, **prediction.outputs)  # type: ignore[arg-type]
            # Numbered, since pictures in different folders may share a name.
            storage.write_whole(
                Path(save).expanduser() / f"{number:06}-{Path(prediction.picture).stem}.npz", content.getvalue()
            )
        shapes = {name: list(array.shape) for name, array in prediction.outputs.items()}
        if console.as_json:
            entries.append(
                {
                    "picture": prediction.picture,
                    "labels": prediction.labels,
                    "outputs": shapes,
                    "error": prediction.error,
                }
            )
        elif not prediction.error:
            lines = [f"{label.probability:7.2%}  {label.label}" for label in prediction.labels]
            lines = lines or [
                f"{name} {shape}{'' if save else ' (--save DIR keeps it)'}" for name, shape in shapes.items()
            ]
            console.show("\n  ".join([prediction.picture, *lines]))
    if not number:
        raise InputError("No pictures were found.")
    if console.as_json:
        console.show({"device": device, "predictions": entries})
