"""The code that runs on the GPU.

Each kernel takes one compile-time argument, `S`, a `constants.Constants`. Triton's tiles are powers of two and Swin's
widths are not, so a row of tokens is a tuple of pieces. An *operand* is a tuple too: one fp16 tile, or in split mode
its high and low halves.
"""
