"""Child processes that run this package's own modules."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def python_child(
    module: str, *arguments: str, environment: dict[str, str] | None = None, **pipes: Any
) -> subprocess.Popen[Any]:
    """It imports from where this process does, whatever its working folder holds."""
    paths = [*filter(None, sys.path), str(Path(__file__).parents[1])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | (environment or {})
    return subprocess.Popen([sys.executable, "-P", "-W", "ignore", "-m", module, *arguments], env=variables, **pipes)
