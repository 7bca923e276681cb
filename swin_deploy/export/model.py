"""A model that has been opened, and is ready to be planned, lowered and compared with."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from swin_deploy.artifacts.card import ModelCard
from swin_deploy.errors import InputError
from swin_deploy.export.network import Network
from swin_deploy.pictures import InputFormat
from swin_deploy.spec.arrays import Arrays, Run, batch_of, rows
from swin_deploy.spec.case import Case

_ROOM_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Reference:
    name: str
    """As the verdict gives it."""
    run: Run

    @classmethod
    def picture_by_picture(cls, name: str, run: Run) -> "Reference":
        """One that never sees two pictures at once cannot mix them, and needs less memory."""

        def each(feed: Arrays) -> Arrays:
            batch = batch_of(feed)
            if batch == 1:
                return run(feed)
            results = [run(rows(feed, [row], batch)) for row in range(batch)]
            return {output: np.concatenate([result[output] for result in results]) for output in results[0]}

        return cls(name, each)

    def remembering(self, known: Iterable[tuple[Arrays, Arrays]] = ()) -> "Reference":
        """It runs each input once, while there is room for the results. `known` holds inputs with their outputs."""
        answers = {_digest(feed): outputs for feed, outputs in known}

        def recall(feed: Arrays) -> Arrays:
            key = _digest(feed)
            if key in answers:
                return answers[key]
            outputs = self.run(feed)
            if sum(values.nbytes for found in (*answers.values(), outputs) for values in found.values()) <= _ROOM_BYTES:
                answers[key] = outputs
            return outputs

        return Reference(self.name, recall)


def _digest(feed: Arrays) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(feed):
        digest.update(f"{name}{feed[name].shape}".encode())
        digest.update(feed[name].tobytes())
    return digest.digest()


@dataclass(frozen=True, kw_only=True)
class Model:
    card: ModelCard
    references: tuple[Reference, ...]
    """The first also guides the plan, and judges each size and the flat guard."""
    make_network: Callable[[], Network] | None
    """Cached, and called only if needed, since a whole model must be traced. None if the weights cannot be had."""
    examples: Arrays | None = None
    """A whole model's example inputs, from which those that are no pictures are made."""
    original: Run | None = None
    """A whole model in PyTorch, run afresh on each call."""
    stored_cases: tuple[Case, ...] = ()
    """If there are any, the references know no other input."""
    remarks: tuple[str, ...] = ()
    """For the verdict: what else was compared, and what could not be."""
    fault: str | None = None
    """A disagreement that was found on opening it, and that fails any verdict."""

    @property
    def network(self) -> Network:
        if self.make_network is None:
            raise InputError(f"The weights of {self.card.name} cannot be had. Give its source, or an fp32 export.")
        return self.make_network()

    def taking(self, input_format: InputFormat) -> "Model":
        if self.stored_cases and input_format != self.card.input_format:
            raise InputError("This model's input format was fixed when it was exported. Export it again.")
        return replace(self, card=self.card.taking(input_format))

    def remembering(self) -> "Model":
        """For work that compares the same few inputs several times."""
        return replace(self, references=tuple(reference.remembering() for reference in self.references))
