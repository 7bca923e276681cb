"""Triton kernels, where they apply, and how they are compiled and run."""
