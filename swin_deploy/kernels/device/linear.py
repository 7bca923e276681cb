"""A matrix product with the norm, GELU or residual around it. The stem and patch merging gather their rows into it."""

import triton
import triton.language as tl

from swin_deploy.kernels.device.arithmetic import affine, finish, operand, widen, within, zero_pieces


@triton.jit
def _patches(side: tl.tensor, PATCH: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    return (side + (PATCH - 1) * S.pad_patches) // PATCH


@triton.jit
def _gather(
    x: tl.tensor,
    rows: tl.tensor,
    real: tl.tensor,
    first: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    S: tl.constexpr,
) -> tl.tensor:
    """`S.depth` input channels of some output tokens, from `first`."""
    channels = first + tl.arange(0, S.depth)
    inside = real[:, None] & within(channels, S.inputs, S.depth)[None, :]
    if S.gathers:
        down, across = _patches(height, S.patch_high, S), _patches(width, S.patch_wide, S)
        image = (rows // (down * across)).to(tl.int64)[:, None]
        top, left = (rows // across % down * S.patch_high)[:, None], (rows % across * S.patch_wide)[:, None]
        PLANES: tl.constexpr = S.inputs // (S.patch_high * S.patch_wide)
        if S.from_pixels:
            if S.whole_patches:
                width = across * S.patch_wide
            row = top + (channels // S.patch_wide % S.patch_high)[None, :]
            column = left + (channels % S.patch_wide)[None, :]
            plane = image * PLANES + (channels // (S.patch_high * S.patch_wide))[None, :]
            at = (plane * height + row) * width + column
        else:
            corner = (channels // PLANES)[None, :]
            row, column = top + corner % 2, left + corner // 2
            at = ((image * height + row) * width + column) * PLANES + (channels % PLANES)[None, :]
        if not S.whole_patches:
            inside = inside & (row < height) & (column < width)
    else:
        at = rows.to(tl.int64)[:, None] * S.inputs + channels[None, :]
    return tl.load(x + at, inside, 0.0)


@triton.jit
def _statistics(
    x: tl.tensor, rows: tl.tensor, real: tl.tensor, height: tl.tensor, width: tl.tensor, S: tl.constexpr
) -> tl.tuple:
    """Mean and inverse deviation in one pass. Sums are taken about a first guess, so that they do not cancel."""
    guess = tl.sum(_gather(x, rows, real, 0, height, width, S), 1)[:, None] * (1.0 / min(S.depth, S.inputs))
    total = tl.zeros((S.rows, S.depth), tl.float32)
    squares = tl.zeros((S.rows, S.depth), tl.float32)
    for first in range(0, S.inputs, S.depth):
        inside = within(first + tl.arange(0, S.depth), S.inputs, S.depth)[None, :]
        apart = tl.where(inside, _gather(x, rows, real, first, height, width, S) - guess, 0.0)
        total += apart
        squares += apart * apart
    drift = tl.sum(total, 1)[:, None] * (1.0 / S.inputs)
    variance = tl.sum(squares, 1)[:, None] * (1.0 / S.inputs) - drift * drift
    return guess + drift, tl.rsqrt(tl.maximum(variance, 0.0) + S.eps)


@triton.jit
def linear_residual(
    x: tl.tensor,
    shortcut: tl.tensor,
    norm: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    batch: tl.int32,
    height: tl.int32,
    width: tl.int32,
    out: tl.tensor,
    S: tl.constexpr,
) -> None:
    SPAN: tl.constexpr = S.columns * S.pieces
    ACROSS: tl.constexpr = (S.outputs + SPAN - 1) // SPAN
    tl.static_assert(ACROSS == 1 or not S.norm_after)
    # Neighbouring programs share their rows, which then come from the cache.
    rows = tl.program_id(0) // ACROSS * S.rows + tl.arange(0, S.rows)
    first_column = tl.program_id(0) % ACROSS * SPAN
    real = rows < batch * _patches(height, S.patch_high, S) * _patches(width, S.patch_wide, S)
    if S.norm_before:
        mean, scale = _statistics(x, rows, real, height, width, S)
    totals = zero_pieces(S)
    for first in range(0, S.inputs, S.depth):
        channels = first + tl.arange(0, S.depth)
        values = _gather(x, rows, real, first, height, width, S)
        if S.norm_before:
            values = affine((values - mean) * scale, norm, channels, S.inputs)
        totals = widen(totals, operand(values, S), weight, channels, first_column, S.inputs, S)
    finish(totals, bias, norm, shortcut, out, rows.to(tl.int64), real, first_column, S)


@triton.jit
def linear(
    x: tl.tensor,
    norm: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    batch: tl.int32,
    height: tl.int32,
    width: tl.int32,
    out: tl.tensor,
    S: tl.constexpr,
) -> None:
    linear_residual(x, None, norm, weight, bias, batch, height, width, out, S)
