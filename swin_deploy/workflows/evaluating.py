"""`evaluate`: top-1 and top-5 of an artifact beside PyTorch's, on a folder of class folders."""

import collections
import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from swin_deploy.errors import InputError
from swin_deploy.labels import imagenet
from swin_deploy.options import PathLike
from swin_deploy.pictures import find_pictures
from swin_deploy.progress import track
from swin_deploy.serving.predictor import Predictor
from swin_deploy.workflows.subjects import from_artifact

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Accuracy:
    top1: float
    top5: float


@dataclass(frozen=True)
class Evaluation:
    pictures: int
    device: str
    artifact: Accuracy
    pytorch: Accuracy | None
    """None for a model that cannot be reloaded."""
    top1_agreement: float | None
    unreadable: tuple[str, ...]

    def __str__(self) -> str:
        sides = {f"artifact ({self.device})": self.artifact, "PyTorch fp32": self.pytorch}
        lines = [f"{name}: top-1 {found.top1:.2%}, top-5 {found.top5:.2%}" for name, found in sides.items() if found]
        agreement = "" if self.top1_agreement is None else f"; both give the same top-1 on {self.top1_agreement:.2%}"
        return "\n".join([*lines, f"{self.pictures} pictures{agreement}"])


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def class_of(folder: str, labels: Sequence[str], classes: int) -> int:
    """By label, one of a label's comma-separated names, ImageNet synset id, or number if there are no labels."""
    synsets = list(imagenet())
    if folder in labels and labels.count(folder) == 1:
        return labels.index(folder)
    if folder in synsets and classes == len(synsets):
        return synsets.index(folder)
    if not labels and folder.isdecimal() and int(folder) < classes:
        return int(folder)
    wanted = _plain(imagenet().get(folder, folder))
    found = [at for at, label in enumerate(labels) if _plain(label) == wanted]
    found = found or [at for at, label in enumerate(labels) if wanted in map(_plain, label.split(","))]
    if len(found) != 1:
        fits = (
            f"fits several labels ({'; '.join(labels[at] for at in found)})"
            if found
            else "is not one of the model's labels"
        )
        raise InputError(f"The folder name {folder!r} {fits}. Name class folders by label or ImageNet synset id.")
    return found[0]


def evaluate(
    artifact: PathLike, folder: PathLike, source: PathLike | None = None, batch: int | None = None
) -> Evaluation:
    root = Path(folder).expanduser()
    folders = (
        [child for child in sorted(root.iterdir()) if child.is_dir() and not child.name.startswith((".", "__MACOSX"))]
        if root.is_dir()
        else []
    )
    with Predictor(artifact, batch=batch) as predictor:
        manifest = predictor.manifest
        logits = next(
            (tensor for tensor in manifest.outputs if tensor.name == "logits" and len(tensor.shape) == 2), None
        )
        if logits is None:
            raise InputError(f"{artifact} is not a classifier: it has no logits.")
        classes = {child: class_of(child.name, manifest.labels, int(logits.shape[1])) for child in folders}
        truth = {file: index for child, index in classes.items() for file in find_pictures([child])}
        if not truth:
            raise InputError(f"{folder} holds no class folders with pictures.")
        subject = from_artifact(predictor.artifact, source, library=False)
        reference = None if subject.stored_cases else next(iter(subject.references.values()))
        hits: collections.Counter[str] = collections.Counter()
        unreadable, name = [], manifest.inputs[0].name
        for found in predictor.batches(track(truth, "Evaluating pictures")):
            unreadable += [str(array) for _, array in found if isinstance(array, InputError)]
            if not (ready := {Path(str(file)): array for file, array in found if isinstance(array, np.ndarray)}):
                continue
            pixels, wanted = np.stack(list(ready.values())), np.array([truth[file] for file in ready])
            results = {"artifact": predictor.run(pixels)["logits"]}
            if reference and manifest.preprocessing:
                results["pytorch"] = reference(
                    {name: manifest.preprocessing.normalise(pixels) if pixels.dtype == np.uint8 else pixels}
                )["logits"]
                hits["same"] += int((results["artifact"].argmax(1) == results["pytorch"].argmax(1)).sum())
            for side, values in results.items():
                right = np.argsort(-values, 1, kind="stable")[:, :5] == wanted[:, None]
                hits.update({f"{side}1": int(right[:, 0].sum()), f"{side}5": int(right.sum())})
        if not (count := len(truth) - len(unreadable)):
            raise InputError(f"No picture in {folder} is readable: {unreadable[0]}")
        ours, theirs = (
            Accuracy(hits[f"{side}1"] / count, hits[f"{side}5"] / count) for side in ("artifact", "pytorch")
        )
        return Evaluation(
            count,
            predictor.device,
            ours,
            theirs if reference else None,
            hits["same"] / count if reference else None,
            tuple(unreadable),
        )
