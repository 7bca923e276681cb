"""Writing files so that a kill, a full disk or a second run never leaves half of one."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from swin_deploy.errors import InputError

_STAGING = ".swin-deploy-"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "swin-deploy"
    return Path(os.environ.get("SWIN_DEPLOY_CACHE") or usual)


@contextlib.contextmanager
def turn(folder: Path, wait: bool = True) -> Iterator[None]:
    """One process at a time. The lock is on the folder itself, so it leaves no file and dies with its process."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)


@contextlib.contextmanager
def staging(target: Path) -> Iterator[Path]:
    """An empty folder on the target's file system, from which finished files are moved into place."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            with turn(target.parent):
                _sweep(target.parent)
                folder = Path(tempfile.mkdtemp(prefix=_STAGING, dir=target.parent))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.enter_context(turn(folder))
            yield folder
    except OSError as error:
        raise InputError(f"{target} was not written: {error}") from error


def _sweep(parent: Path) -> None:
    """Remove what killed runs left. A live run holds the lock on its folder."""
    for folder in parent.glob(f"{_STAGING}*"):
        with contextlib.suppress(OSError), turn(folder, wait=False):
            shutil.rmtree(folder)


def move(finished: Path, target: Path) -> None:
    """Atomic, and on the disk before its name is."""
    with finished.open("ab") as file:
        os.fsync(file.fileno())
    finished.replace(target)


def write_whole(target: Path, content: bytes) -> None:
    with staging(target) as folder:
        (folder / target.name).write_bytes(content)
        move(folder / target.name, target)


def remove_companions(artifact: Path, names: Iterable[str]) -> None:
    for name in names:
        # A renamed copy keeps the companions of its first name, which another file may share.
        if name.startswith(f"{artifact.name}."):
            artifact.with_name(name).unlink(missing_ok=True)


def name_by_content(file: Path, artifact: Path, suffix: str) -> Path:
    """A companion named by its content never overwrites the one that an earlier artifact needs."""
    return file.replace(file.with_name(f"{artifact.name}.{digest(file)[:12]}{suffix}"))
