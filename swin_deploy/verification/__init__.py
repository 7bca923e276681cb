"""Comparing an artifact with PyTorch, and choosing a precision plan that passes."""
