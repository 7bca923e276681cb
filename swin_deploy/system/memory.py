"""Handing memory back to the system."""

import ctypes
import gc


def release_memory() -> None:
    """Graphs are cycles that hold weights, and glibc keeps what onnxruntime frees."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
