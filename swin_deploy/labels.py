"""Class names."""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from swin_deploy.errors import InputError, first_line
from swin_deploy.pictures import DATA


@functools.cache
def imagenet() -> dict[str, str]:
    """Names by synset id, in class order."""
    return dict(line.split("\t") for line in (DATA / "imagenet.tsv").read_text(encoding="utf-8").splitlines())


def label_list(labels: Any) -> tuple[str, ...]:
    """From a list of names, or names by class number."""
    if isinstance(labels, Mapping):
        by_number = {str(number).strip(): name for number, name in labels.items()}
        if by_number.keys() != set(map(str, range(len(by_number)))):
            raise InputError("Labels must be numbered from 0, without gaps.")
        labels = [by_number[str(number)] for number in range(len(by_number))]
    if not isinstance(labels, list | tuple):
        raise InputError("Labels must be a list of names, or names by class number.")
    return tuple(map(str, labels))


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """A JSON file, or UTF-8 text with one name a line."""
    path = Path(path).expanduser()
    try:
        if path.suffix.lower() == ".json":
            return label_list(json.loads(path.read_bytes()))
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, ValueError) as error:
        raise InputError(f"The labels in {path} cannot be read as UTF-8 text or JSON: {first_line(error)}") from error
    return tuple(line.strip() for line in lines if line.strip())
