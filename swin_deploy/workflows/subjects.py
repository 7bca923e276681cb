"""A model to export or to compare with, whether it came as a checkpoint, a module or an earlier artifact."""

import copy
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from swin_deploy.accuracy import Arrays, Run
from swin_deploy.checkpoints.loading import Checkpoint, load_checkpoint
from swin_deploy.checkpoints.originals import Original, has_original
from swin_deploy.checkpoints.sources import locate
from swin_deploy.conversion.host import trace_host
from swin_deploy.conversion.hub_models import load_whole_model, whole_model_config
from swin_deploy.conversion.replacing import convert
from swin_deploy.conversion.signatures import Examples, Named
from swin_deploy.errors import InputError, MachineError, first_line
from swin_deploy.export.network import Network
from swin_deploy.export.recovery import is_recoverable, recover
from swin_deploy.manifest import PIXELS, Manifest, TensorInfo, versions
from swin_deploy.models.swin import Swin
from swin_deploy.options import LoadOptions, PathLike, portable
from swin_deploy.pictures import Preprocessing, picture_files
from swin_deploy.serving.artifacts import Artifact
from swin_deploy.sizes import SizeRange, parse_size
from swin_deploy.verification import stored
from swin_deploy.verification.cases import FLAT, Case, CaseMaker, spread
from swin_deploy.verification.planner import OWN_MODEL
from swin_deploy.workflows.loading import LoadedSwin

log = logging.getLogger(__name__)
# Planning keeps its pictures in memory. `verify` streams, and takes them all.
PLANNING_PIXELS = 64 * 224 * 224


@dataclass
class Subject:
    manifest: Manifest
    references: dict[str, Run]
    make_network: Callable[[], Network] | None
    examples: Arrays | None = None
    stored_cases: Sequence[Case] = ()

    @functools.cached_property
    def network(self) -> Network:
        assert self.make_network
        return self.make_network()

    def cases(self, images: PathLike | None, planning: bool, every_picture: bool = False) -> Iterable[Case]:
        if self.stored_cases:
            if images is not None:
                raise InputError("This model has only its stored references, so it cannot be checked on --images.")
            if planning:
                return self.stored_cases
            return [replace(case, groups=()) for case in self.stored_cases if FLAT not in case.groups]
        maker, files, sizes = CaseMaker(self.manifest, self.examples), picture_files(images), self.manifest.sizes
        most = max(4, min(64, PLANNING_PIXELS // (sizes.usual[0] * sizes.usual[1]))) if sizes else len(files)
        if images is not None and not every_picture and len(files) > most:
            log.info("Using %d of the %d pictures. `verify --images` runs them all.", most, len(files))
            files = spread(files, most)
        photographs = maker.photographs(files, images is not None, planning)
        return photographs if every_picture else [*photographs, *(maker.flat() if planning else ())]


def _one_by_one(run: Run) -> Run:
    """A reference that never sees two pictures at once cannot mix them, and needs less memory."""

    def batched(feed: Arrays) -> Arrays:
        results = [run({PIXELS: pixels[None]}) for pixels in feed[PIXELS]]
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    return batched


def from_source(source: PathLike, options: LoadOptions, revision: str | None = None, library: bool = True) -> Subject:
    located = locate(source, revision)
    manifest = Manifest(
        located.name,
        located.location if located.revision else portable(located.location),
        located.revision,
        options=options,
    )
    if config := whole_model_config(located, options):
        whole = load_whole_model(located, config, options)
        manifest = replace(manifest, dialect="transformers", preprocessing=whole.preprocessing, labels=whole.labels)
        return _from_named(whole.model, manifest, f"transformers' {type(whole.model.model).__name__} in fp32")
    checkpoint = load_checkpoint(located, options)
    subject = _from_swin(
        checkpoint.model,
        checkpoint.sizes,
        replace(manifest, dialect=checkpoint.dialect, preprocessing=checkpoint.preprocessing, labels=checkpoint.labels),
    )
    if library and has_original(checkpoint):
        name = f"{checkpoint.dialect} {versions(checkpoint.dialect).get(checkpoint.dialect)}'s own model in fp32"
        subject.references[name] = _original(checkpoint)
    return subject


def _original(checkpoint: Checkpoint) -> Run:
    original = Original(checkpoint)

    @_one_by_one
    @torch.no_grad()
    def run(feed: Arrays) -> Arrays:
        return {name: result.numpy() for name, result in original(torch.tensor(feed[PIXELS])).items()}

    def attempt(feed: Arrays) -> Arrays:
        try:
            return run(feed)
        except Exception as error:  # An older or newer release of the library can raise anything.
            log.warning(
                "Not compared with %s, which failed to run the model: %s", checkpoint.dialect, first_line(error)
            )
            return {}

    return attempt


def _from_swin(model: Swin, sizes: SizeRange, manifest: Manifest) -> Subject:
    network = Network.of(model, sizes)
    shape: tuple[Any, ...] = (
        "batch",
        model.config.input_width,
        *(("height", "width") if sizes.dynamic else sizes.usual),
    )
    manifest = replace(manifest, sizes=sizes, inputs=(TensorInfo(PIXELS, "float32", shape),))
    return Subject(manifest, {OWN_MODEL: _one_by_one(network.run)}, lambda: network)


def _from_named(model: Named, manifest: Manifest, reference: str) -> Subject:
    def make_network() -> Network:
        converted = copy.copy(model)
        converted._modules = {"model": convert(model.model)}
        try:
            outputs = converted.run(model.examples)
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            raise InputError(f"The model does not run on its example inputs: {error}") from error
        return trace_host(converted, outputs)

    name, first = next(iter(model.examples.items()))
    is_picture = first.ndim == 4 and first.dtype.kind == "f" and first.shape[1] < min(first.shape[2:])
    sizes = SizeRange.fixed(parse_size(first.shape[2:])) if is_picture else None
    manifest = replace(manifest, sizes=sizes, inputs=(TensorInfo(name, first.dtype.name, ("batch", *first.shape[1:])),))
    return Subject(manifest, {reference: model.run}, make_network, model.examples)


def from_module(
    model: nn.Module,
    name: str,
    examples: Examples | None,
    preprocessing: Preprocessing | None,
    labels: Sequence[str],
    output_names: Sequence[str] | None,
) -> Subject:
    own = copy.deepcopy(model).cpu().float().eval()
    if isinstance(own, LoadedSwin):
        manifest = Manifest(name, preprocessing=preprocessing or own.preprocessing, labels=tuple(labels or own.labels))
        sizes = (
            own.sizes
            if examples is None
            else SizeRange.fixed(own.checked_size(torch.tensor(Named(own, examples).examples[PIXELS])))
        )
        return _from_swin(Swin(own.config, own.weights()), sizes, manifest)
    manifest = Manifest(name, preprocessing=preprocessing, labels=tuple(labels))
    if examples is None:
        raise InputError("Exporting a module needs example_inputs, such as (torch.randn(1, 3, 224, 224),).")
    named = Named(own, examples, rename=output_names or (["logits"] if manifest.labels else None))
    return _from_named(named, manifest, f"the given {type(model).__name__} in fp32")


def from_artifact(artifact: Artifact, source: PathLike | None = None, library: bool = True) -> Subject:
    """Its source if that can be had, or else the weights in an fp32 export, or else the stored references."""
    manifest = artifact.manifest
    if not manifest.islands:
        return _for_foreign(artifact, source)
    onnx = Path(artifact.engine.built_from).expanduser() if artifact.engine else artifact.path
    trouble = "it was exported from a Python module"
    if location := source or manifest.source:
        try:
            found = from_source(location, manifest.options, None if source else manifest.revision, library)
            return replace(found, manifest=manifest)
        except (InputError, MachineError) as error:
            if source:
                raise
            trouble = str(error)
    recovered = None
    if (
        onnx.suffix.lower() == ".onnx"
        and onnx.is_file()
        and is_recoverable(exported := Artifact.read(onnx).manifest if artifact.engine else manifest)
        and exported.fingerprint == manifest.fingerprint
    ):
        recovered = functools.cache(functools.partial(recover, onnx, exported))
    if manifest.references:
        cases = stored.load_cases(artifact.path.with_name(Path(manifest.references).name), manifest)
        return Subject(manifest, {stored.STORED: stored.unavailable}, recovered, stored_cases=cases)
    if recovered and not manifest.islands[0].prefix:
        log.warning("Using the weights in %s as the reference, since its source cannot be had: %s", onnx, trouble)
        return Subject(manifest, {OWN_MODEL: _one_by_one(recovered().run)}, recovered)
    raise InputError(f"{artifact.path} cannot be compared with its source: {trouble} Give --source.")


def _for_foreign(artifact: Artifact, source: PathLike | None) -> Subject:
    """Another exporter's file, under its own tensor names."""
    if source is None:
        raise InputError(
            f"{artifact.path} was not written by swin-deploy, so it does not name its checkpoint. Give --source."
        )
    theirs = artifact.manifest
    sides = [side for side in theirs.inputs[0].shape[2:] if isinstance(side, int)]
    found = from_source(source, LoadOptions.parse(image_size=sides if len(sides) == 2 else None))

    def renamed(run: Run, feed: Arrays) -> Arrays:
        results = run({PIXELS: feed[theirs.inputs[0].name]})
        names = [tensor.name for tensor in theirs.outputs]
        return results if results.keys() <= set(names) else dict(zip(names, results.values(), strict=False))

    references: dict[str, Run] = {name: functools.partial(renamed, run) for name, run in found.references.items()}
    return Subject(replace(found.manifest, inputs=theirs.inputs, outputs=theirs.outputs), references, None)
