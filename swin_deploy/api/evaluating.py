"""`evaluate`: top-1 and top-5 of an artifact beside PyTorch's, on a folder of class folders."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from swin_deploy.api.evaluating_masks import MaskEvaluation, evaluate_masks, masks_by_picture
from swin_deploy.artifacts.manifest import Manifest
from swin_deploy.errors import InputError
from swin_deploy.labels.class_folders import match_folders, match_yes_and_no
from swin_deploy.pictures import find_pictures
from swin_deploy.serving.predictor import Predictor
from swin_deploy.serving.taking import Batch
from swin_deploy.spec.arrays import Run
from swin_deploy.spec.options import PathLike
from swin_deploy.system.progress import track

log = logging.getLogger(__name__)
# Synology's thumbnails, which it keeps in every folder.
_THUMBNAILS = "@eaDir"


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
    """Why each of the pictures that failed is not counted."""
    skipped: tuple[str, ...] = ()
    """All else that was left out, and might be or hold a picture."""
    notes: tuple[str, ...] = ()
    """What the figures mean for this model and these folders."""

    def __str__(self) -> str:
        sides = {f"artifact ({self.device})": self.artifact, "PyTorch fp32": self.pytorch}
        lines = [f"{name}: top-1 {found.top1:.2%}, top-5 {found.top5:.2%}" for name, found in sides.items() if found]
        agreement = "" if self.top1_agreement is None else f"; both give the same top-1 on {self.top1_agreement:.2%}"
        lines.append(f"{self.pictures} pictures{agreement}")
        if self.unreadable or self.skipped:
            lines.append(f"Not counted: {len(self.unreadable)} that failed and {len(self.skipped)} that were skipped.")
        return "\n".join([*lines, *self.notes])


@dataclass
class _Hits:
    top1: int = 0
    top5: int = 0

    def add(self, scores: np.ndarray, wanted: int) -> None:
        # Of equal scores the first wins, as in `predict`.
        ahead = int((scores > scores[wanted]).sum() + (scores[:wanted] == scores[wanted]).sum())
        if ahead == 0:
            self.top1 += 1
        if ahead < 5:
            self.top5 += 1

    def share_of(self, pictures: int) -> Accuracy:
        return Accuracy(self.top1 / pictures, self.top5 / pictures)


def class_of(folder: str, labels: Sequence[str], classes: int) -> int:
    """The class of one folder, taken alone."""
    return match_folders([folder], labels, classes).classes[folder]


def evaluate(
    artifact: PathLike,
    folder: PathLike,
    source: PathLike | None = None,
    batch: int | None = None,
    reduce_labels: bool = False,
) -> Evaluation | MaskEvaluation:
    """With `reduce_labels`, a segmenter's masks count their classes from 1, and 0 is ignored."""
    with Predictor(artifact, batch=batch) as predictor:
        manifest = predictor.manifest
        if manifest.task == "segmentation":
            masks = masks_by_picture(Path(folder).expanduser())
            reference = _reference(predictor, source)
            return evaluate_masks(masks, manifest, predictor.device, predictor.run, reference, reduce_labels)
        if reduce_labels:
            raise InputError(f"--reduce-labels is for a segmenter's masks, and {artifact} is no segmenter.")
        logits = _logit_count(artifact, manifest)
        pictures, skipped = _pictures_by_folder(Path(folder).expanduser())
        if logits == 1:
            matching = match_yes_and_no(list(pictures), manifest.labels)
        else:
            matching = match_folders(list(pictures), manifest.labels, logits)
        truth = {file: matching.classes[name] for name, files in pictures.items() for file in files}
        reference = _reference(predictor, source)

        ours, theirs = _Hits(), _Hits()
        counted = agreeing = 0
        failures: list[str] = []
        for found in predictor.batches(track(truth, "Evaluating pictures")):
            results = _run_artifact(predictor, found, failures)
            if not results:
                continue
            files, pixels, outputs = zip(*results, strict=True)
            scores = _scores(np.stack(outputs), manifest)
            expected = _scores(_run_reference(reference, np.stack(pixels), manifest), manifest) if reference else scores
            for file, own, pytorchs in zip(files, scores, expected, strict=True):
                if not np.isfinite(pytorchs).all():
                    failures.append(f"PyTorch's result for {file} is not finite. Check the checkpoint's weights.")
                    continue
                counted += 1
                agreeing += int(own.argmax() == pytorchs.argmax())
                ours.add(own, truth[file])
                theirs.add(pytorchs, truth[file])
    if not counted:
        raise InputError(f"None of the {len(truth)} pictures in {folder} could be counted. The first: {failures[0]}")
    return Evaluation(
        pictures=counted,
        device=predictor.device,
        artifact=ours.share_of(counted),
        pytorch=theirs.share_of(counted) if reference else None,
        top1_agreement=agreeing / counted if reference else None,
        unreadable=tuple(failures),
        skipped=tuple(skipped),
        notes=(f"Folders were matched to classes {matching.how}.", *_notes(manifest, logits)),
    )


def _logit_count(artifact: PathLike, manifest: Manifest) -> int:
    if manifest.task == "regression":
        raise InputError(
            f"{artifact} is a regression model, which has no classes to be right about. "
            "`predict --json` gives its values, and `verify --images` compares them with PyTorch's."
        )
    for tensor in manifest.outputs:
        # A model with one logit often squeezes its axis away.
        if tensor.name == "logits" and len(tensor.shape) == 1:
            return 1
        if tensor.name == "logits" and len(tensor.shape) == 2 and isinstance(tensor.shape[1], int):
            return tensor.shape[1]
    raise InputError(
        f"`evaluate` needs an output named logits with a score for each class, and {artifact} gives "
        f"{'; '.join(map(str, manifest.outputs))}. Export a classifier, or compare this model with `verify --images`."
    )


def _pictures_by_folder(root: Path) -> tuple[dict[str, list[Path]], list[str]]:
    """For each folder that holds any, and a sentence on each thing that was skipped."""
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {problem}. Give a folder that holds a folder of pictures for each class.")
    pictures: dict[str, list[Path]] = {}
    skipped: list[str] = []
    for file in find_pictures([root], skipped.append):
        parts = file.relative_to(root).parts
        if not parts:
            raise InputError(f"{root} cannot be listed. Check its permissions.")
        if _THUMBNAILS in parts:
            skipped.append(f"Skipped {file}: it is a thumbnail.")
        elif len(parts) > 1:
            pictures.setdefault(parts[0], []).append(file)
        elif os.path.isdir(file):  # noqa: PTH112
            # It cannot be listed, and fails by name. Only a class's pictures would be missed.
            if file.name != "lost+found":
                pictures[file.name] = [file]
        else:
            skipped.append(f"Skipped {file}: it is in no class folder.")
    if not pictures:
        raise InputError(
            f"{root} holds no class folders with pictures. Put each picture in a folder named for its class, "
            "or give the folder above this one."
        )
    for sentence in skipped:
        log.warning("%s", sentence)
    return pictures, skipped


def _reference(predictor: Predictor, source: PathLike | None) -> Run | None:
    # It imports torch, for which a refusal of the folders should not wait.
    from swin_deploy.sources.artifacts import open_artifact

    model = open_artifact(predictor.artifact, source, library=False)
    return None if model.stored_cases else model.references[0].run


def _run_artifact(predictor: Predictor, batch: Batch, failures: list[str]) -> list[tuple[Path, np.ndarray, np.ndarray]]:
    """Each picture that has a result, with its pixels and its logits. The others are added to `failures`."""
    failures += [str(error) for _, error in batch if isinstance(error, InputError)]
    ready = {Path(file): pixels for file, pixels in batch if isinstance(pixels, np.ndarray)}
    if not ready:
        return []
    try:
        logits = predictor.run(np.stack(list(ready.values())))["logits"]
    except InputError as error:
        if len(ready) == 1:
            failures.append(f"{next(iter(ready))} has no result. {error}")
            return []
        # One result that is not finite must not cost the rest of its batch.
        return [result for picture in ready.items() for result in _run_artifact(predictor, [picture], failures)]
    return list(zip(ready, ready.values(), logits, strict=True))


def _run_reference(reference: Run, pixels: np.ndarray, manifest: Manifest) -> np.ndarray:
    return reference(manifest.for_pytorch({manifest.inputs[0].name: pixels}))["logits"]


def _scores(logits: np.ndarray, manifest: Manifest) -> np.ndarray:
    """One logit becomes two classes: no, which scores the threshold, and yes."""
    logits = logits.reshape(len(logits), -1)
    if logits.shape[1] > 1:
        return logits
    threshold = 0.5 if manifest.gives_probabilities else 0.0
    return np.hstack([np.full_like(logits, threshold), logits])


def _notes(manifest: Manifest, logits: int) -> list[str]:
    notes = []
    if logits == 1:
        notes.append("The model has one logit: a probability above 50% counts as yes.")
    elif manifest.task == "multi-label":
        notes.append(
            "The model is multi-label, and a folder gives only one label: "
            "the figures say how often that one scores highest, and judge no others."
        )
    if logits <= 5:
        notes.append("With five classes or fewer, top-5 is always 100%.")
    return notes
