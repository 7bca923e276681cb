"""Around every command: logs on standard error, the result on standard output, and the exit status."""

import contextlib
import dataclasses
import functools
import inspect
import json
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import typer

from swin_deploy.cli.arguments import Debug, Json
from swin_deploy.errors import InputError, MachineError, SwinDeployError, VerificationError, first_line


@dataclasses.dataclass
class Console:
    out: TextIO
    as_json: bool
    status: int = 0

    def show(self, result: Any) -> None:
        print(json.dumps(result, default=_plain, indent=1) if self.as_json else result, file=self.out, flush=True)


def _plain(value: Any) -> Any:
    return (
        vars(value) if dataclasses.is_dataclass(value) else value.tolist() if hasattr(value, "tolist") else str(value)
    )


@contextlib.contextmanager
def _own_stdout() -> Iterator[TextIO]:
    """Libraries print, from Python and from C. All of that goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as out:
        os.dup2(2, 1)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield out
        finally:
            os.dup2(out.fileno(), 1)


@contextlib.contextmanager
def _logging(debug: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("swin_deploy"), logging.StreamHandler()
    level = logger.level
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default" if debug else "ignore")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _explained(error: Exception) -> SwinDeployError:
    if isinstance(error, SwinDeployError):
        return error
    if isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error):
        return MachineError("This machine ran out of memory. Use a smaller size or batch.")
    if isinstance(error, ImportError):
        return MachineError(f"A library is missing or broken ({first_line(error)}). Run: swin-deploy doctor")
    if isinstance(error, OSError):
        return InputError(first_line(error))
    return SwinDeployError(f"Unexpected {type(error).__name__}: {first_line(error)} (--debug shows the traceback)")


def command(work: Callable[..., None]) -> Callable[..., None]:
    """`work` takes a Console first. The command takes its other parameters, and `--json` and `--debug`."""

    @functools.wraps(work)
    def run(as_json: bool, debug: bool, **arguments: Any) -> None:
        with _own_stdout() as out, _logging(debug):
            console = Console(out, as_json)
            # Unwinding removes the unfinished files.
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            try:
                work(console, **arguments)
            except BrokenPipeError:
                console.status = 128 + signal.SIGPIPE
                os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
            except Exception as raised:
                if debug:
                    traceback.print_exc()
                error = _explained(raised)
                report = error.report if isinstance(error, VerificationError) else None
                if as_json or report:
                    console.show(
                        {"error": str(error), "exit_status": error.exit_status, "verification": report}
                        if as_json
                        else report
                    )
                print(f"Error: {' '.join(str(error).splitlines())}", file=sys.stderr)
                console.status = error.exit_status
            finally:
                signal.signal(signal.SIGTERM, earlier)
        raise typer.Exit(console.status)

    common = {"as_json": Json, "debug": Debug}
    parameters = list(inspect.signature(work).parameters.values())[1:]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=kind)
        for name, kind in common.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
