"""What the parent asks of the builder's process."""

from dataclasses import dataclass

from swin_deploy.engines.backends import Target

PROGRESS_PREFIX = "Progress: "
ERROR_PREFIX = "Error: "


@dataclass(frozen=True)
class Job:
    onnx: str
    plan: str
    target: Target
    profile: dict[str, tuple[tuple[int, ...], ...]]
    """Each input's smallest, usual and largest shape."""
    plugins: bool = False
    timing_cache: str | None = None
