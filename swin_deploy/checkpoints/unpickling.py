"""Reading pickled checkpoints without running anything that they name.

`torch.load(weights_only=True)` refuses real training saves: a yacs config, mmengine's message hub, detectron2's plain
pickles. This unpickler builds tensors and containers, and makes every other object an inert record of its contents.
It never imports or calls what the file names.
"""

import collections
import pickle
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from swin_deploy.errors import InputError


class Inert(dict[Any, Any]):
    """Stands in for any class or function. Keeps items and attributes, as items."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state
        if isinstance(state, dict):
            self.update(state)

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def extend(self, items: Any) -> None:
        """Lists and deques are filled through these two."""

    append = extend


class PickledArray(Inert):
    """A NumPy array. NumPy's own unpickling is avoided, since it can make objects out of raw bytes."""

    def tensor(self) -> torch.Tensor | None:
        if self.state is None:
            data, dtype, shape, order = self.arguments[:4]
        else:
            _, shape, dtype, is_fortran, data = self.state
            order = "F" if is_fortran else "C"
        if dtype.arguments[0] not in ("f2", "f4", "f8", "i4", "i8"):
            return None
        array = np.frombuffer(
            data.encode("latin1") if isinstance(data, str) else data, dtype.state[1] + dtype.arguments[0]
        )
        return torch.from_numpy(array.reshape(shape, order=order).astype(dtype.arguments[0]))


def _rebuild_subclass(rebuild: Callable[..., Any], kind: Any, arguments: Any, state: Any) -> Any:
    return rebuild(*arguments)


def _rebuild_tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> torch.Tensor:
    return torch._utils._rebuild_tensor_v2(storage, offset, shape, strides, False, collections.OrderedDict())


_BUILDERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": _rebuild_subclass,
    "collections.OrderedDict": collections.OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Always a fresh object, because a pickle can set attributes on whatever this returns.
        if builder := _BUILDERS.get(f"{module}.{name}"):
            return lambda *arguments: builder(*arguments)
        is_array = module.startswith("numpy") and name in ("_reconstruct", "_frombuffer")
        return type("Inert", (PickledArray if is_array else Inert,), {})


def _load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()


def read_pickled(path: Path) -> Any:
    is_zip = zipfile.is_zipfile(path)
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            # torch.load would hand this to torch.jit.load, which compiles the code inside.
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise InputError(f"{path} is a TorchScript program. Save the model's state_dict() instead.")
    else:
        with path.open("rb") as file:
            content = _load(file, encoding="latin1")
        if content != torch.serialization.MAGIC_NUMBER:
            return content
    restricted = types.SimpleNamespace(__name__=__name__, Unpickler=Unpickler, load=_load)
    return torch.load(path, map_location="cpu", pickle_module=restricted, weights_only=False)
