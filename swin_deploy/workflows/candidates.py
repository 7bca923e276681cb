"""Building one engine for each attention that is in question, and keeping the fastest that passes."""

import functools
import logging
import shutil
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from swin_deploy.accuracy import Report, Rule
from swin_deploy.engines.backends import Target
from swin_deploy.engines.build import Batches, build_plan
from swin_deploy.engines.layers import Layers
from swin_deploy.engines.runtime import Engine
from swin_deploy.errors import MachineError, VerificationError
from swin_deploy.export.network import Choices, Network
from swin_deploy.export.recovery import is_recoverable, recover
from swin_deploy.latency import sample
from swin_deploy.manifest import Attention, Manifest
from swin_deploy.plan import PrecisionPlan
from swin_deploy.serving.artifacts import Artifact
from swin_deploy.serving.batching import in_batches
from swin_deploy.timing.contenders import random_feed
from swin_deploy.verification.cases import Case
from swin_deploy.verification.comparison import References, compare
from swin_deploy.workflows.lowering import Lowering, judge_on_cpu
from swin_deploy.workflows.request import Request
from swin_deploy.workflows.subjects import Subject

log = logging.getLogger(__name__)


@dataclass
class Candidate:
    """Has a private folder, in which it writes `plan` and the ONNX file that leads to it."""

    attention: Attention
    plan: Path
    target: Target
    batches: Batches
    timing_cache: Path
    manifest: Manifest | None = None
    layers: Layers | None = None
    milliseconds: float | None = None
    trouble: MachineError | None = None
    onnx: Path = field(init=False)

    @property
    def passed(self) -> bool:
        report = self.manifest.verification if self.manifest else None
        return self.trouble is None and report is not None and report.passed

    def __str__(self) -> str:
        if not self.passed:
            return f"{self.attention} {f'did not build ({self.trouble})' if self.trouble else 'failed verification'}"
        return f"{self.attention} passed" + (f" at {self.milliseconds:.3f} ms" if self.milliseconds else "")

    def lower(self, subject: Subject, request: Request, cases: list[Case]) -> list[Case]:
        """Returns the cases, whose references the next candidate need not compute again."""
        self.onnx = self.plan.with_suffix(".onnx")
        choose = functools.partial(_tuned, subject.network, self.batches[1])
        lowering = Lowering(subject, request, self.onnx, self.attention, self._judge, choose, cases)
        self._finish(lowering.run())
        return lowering.cases

    def take(self, artifact: Artifact, subject: Subject, request: Request) -> None:
        """A file that already has its precision and attention is built as it stands."""
        self.onnx, manifest = artifact.path, artifact.manifest
        cases = list(subject.cases(request.images, False))
        report, _ = self._judge(self.onnx, manifest, subject.references, cases, request.rule)
        if manifest.references:
            shutil.copyfile(self.onnx.with_name(manifest.companions[0]), self.plan.with_name(manifest.companions[0]))
        self._finish(replace(manifest, rule=request.rule, verification=report))

    def _build(self, manifest: Manifest) -> None:
        log.info("Building with %s attention: %s.", self.attention, self.target)
        self.layers = build_plan(self.onnx, self.plan, manifest, self.target, self.batches, self.timing_cache)

    def _judge(
        self, path: Path, manifest: Manifest, references: References, cases: Sequence[Case], rule: Rule
    ) -> tuple[Report, Case]:
        if self.target.gpu is None:
            report, worst = judge_on_cpu(path, manifest, references, cases, rule)
            return replace(report, engine_ran=False), worst
        self._build(manifest)
        with Engine(self.plan, self.target.backend) as engine:
            run = functools.partial(in_batches, engine, manifest, self.batches[0], self.batches[2])
            report, worst = compare(run, f"the engine on {self.target.gpu}", references, cases, rule)
            if report.passed:
                self.milliseconds = statistics.median(
                    sample(engine.clocks(random_feed(manifest, self.batches[1]))[0], 1.0)
                )
        return replace(report, engine_ran=True), worst

    def _finish(self, manifest: Manifest) -> None:
        self.manifest = replace(manifest, external_data=None)
        if self.passed and self.target.gpu is None:
            self._build(manifest)


def _tuned(network: Network, batch: int, plan: PrecisionPlan) -> Choices:
    if not torch.cuda.is_available():
        log.warning("PyTorch cannot use the GPU, so fusion levels and tiles are not tuned.")
        return network.preferred_choices(plan)
    from swin_deploy.kernels.tuning import Task, Tuner

    try:
        for island in network.islands:
            island.model.cuda()
        tasks = [Task(name, part, plan.mode(name), batch, size) for name, part, size in network.sized_parts()]
        return Tuner.for_device(torch.device("cuda"), for_plugins=True).choices(tasks)
    finally:
        for island in network.islands:
            island.model.cpu()
        torch.cuda.empty_cache()


def use_weights_of(artifact: Artifact, subject: Subject) -> None:
    """The engine is made anew from the file's weights, so first make sure that its graph still computes the same."""
    assert is_recoverable(artifact.manifest)
    cases = [next(iter(subject.cases(None, False, every_picture=True)))]
    report, _ = judge_on_cpu(
        artifact.path, artifact.manifest, subject.references, cases, Rule(tolerance=artifact.manifest.rule.tolerance)
    )
    if not report.passed:
        raise VerificationError(f"{artifact.path} does not match PyTorch, so no engine was built.", report)
    subject.make_network = lambda: recover(artifact.path, artifact.manifest)


def attempt(candidates: Sequence[Candidate], subject: Subject, request: Request, lowered: Artifact | None) -> None:
    """One that does not build leaves the others their turn."""
    cases: list[Case] = []
    for candidate in candidates:
        candidate.plan.parent.mkdir()
        try:
            if lowered:
                candidate.take(lowered, subject, request)
            else:
                cases = candidate.lower(subject, request, cases)
        except MachineError as error:
            candidate.trouble = error


def fastest(candidates: Sequence[Candidate]) -> Candidate:
    if passing := [candidate for candidate in candidates if candidate.passed]:
        return min(passing, key=lambda candidate: candidate.milliseconds or 0.0)
    last = candidates[-1]
    if last.trouble:
        raise last.trouble
    raise VerificationError(
        "The engine does not match PyTorch, so it was not written.", last.manifest and last.manifest.verification
    )
