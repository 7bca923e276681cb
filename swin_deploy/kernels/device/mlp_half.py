"""Norm, fc1, GELU, fc2 and residual. The hidden layer exists only as one tile at a time, in registers."""

import triton
import triton.language as tl

from swin_deploy.kernels.device.arithmetic import (
    block_input,
    finish,
    gelu,
    load_vector,
    narrow,
    operand,
    widen,
    zero_pieces,
)


@triton.jit
def mlp_half(
    x: tl.tensor,
    norm: tl.tensor,
    hidden_weight: tl.tensor,
    hidden_bias: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    batch: tl.int32,
    height: tl.int32,
    width: tl.int32,
    out: tl.tensor,
    S: tl.constexpr,
) -> None:
    tl.static_assert(S.columns * S.pieces == S.inputs)
    rows = tl.program_id(0) * S.rows + tl.arange(0, S.rows)
    tokens, real = rows.to(tl.int64), rows < batch * height * width
    operands = block_input(x, norm, tokens, real, S)
    totals = zero_pieces(S)
    for first in range(0, S.hidden, S.depth):
        channels = first + tl.arange(0, S.depth)
        hidden = narrow(operands, hidden_weight, channels, S.hidden, S) + load_vector(hidden_bias, channels, S.hidden)
        totals = widen(totals, operand(gelu(hidden), S), weight, channels, 0, S.hidden, S)
    finish(totals, bias, norm, x, out, tokens, real, 0, S)
