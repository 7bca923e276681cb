"""Tiles, products, norms and GELU, shared by every kernel."""

import triton
import triton.language as tl


@triton.jit
def operand(values: tl.tensor, S: tl.constexpr) -> tl.tuple:
    high = values.to(tl.float16)
    if S.split:
        halves = (high, (values - high.to(tl.float32)).to(tl.float16))
    else:
        halves = (high,)
    return halves


@triton.jit
def product(left: tl.tuple, right: tl.tuple, total: tl.tensor, S: tl.constexpr) -> tl.tensor:
    """`total + left @ right`, summed in fp32."""
    if S.split:
        # Tensor cores truncate as they add, so the running total is added outside them.
        part = tl.dot(left[0], right[1], tl.dot(left[1], right[0]))
        total += tl.dot(left[0], right[0], part)
    else:
        total = tl.dot(left[0], right[0], total)
    return total


@triton.jit
def within(index: tl.tensor, LIMIT: tl.constexpr, STEP: tl.constexpr) -> tl.tensor:
    """`index < LIMIT`, and a constant where tiles of STEP cannot overshoot."""
    if LIMIT // STEP * STEP == LIMIT:
        inside = tl.full(index.shape, 1, tl.int1)
    else:
        inside = index < LIMIT
    return inside


@triton.jit
def load_weight(
    weight: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPAN: tl.constexpr,
    S: tl.constexpr,
) -> tl.tuple:
    """A tile of a [halves, ROWS, COLUMNS] matrix, as an operand. Columns are visited SPAN at a time."""
    at = weight + rows[:, None] * COLUMNS + columns[None, :]
    inside = within(rows, ROWS, rows.shape[0])[:, None] & within(columns, COLUMNS, SPAN)[None, :]
    halves = (tl.load(at, inside, 0.0),)
    if S.split:
        halves = halves + (tl.load(at + ROWS * COLUMNS, inside, 0.0),)
    return halves


@triton.jit
def load_vector(vector: tl.tensor, columns: tl.tensor, LENGTH: tl.constexpr) -> tl.tensor:
    return tl.load(vector + columns, columns < LENGTH, 0.0)[None, :]


@triton.jit
def piece_columns(first: tl.tensor, piece: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    return first + piece * S.columns + tl.arange(0, S.columns)


@triton.jit
def zero_pieces(S: tl.constexpr) -> tl.tuple:
    pieces = ()
    for _ in tl.static_range(S.pieces):
        pieces = pieces + (tl.zeros((S.rows, S.columns), tl.float32),)
    return pieces


@triton.jit
def normalise(pieces: tl.tuple, norm: tl.tensor, S: tl.constexpr) -> tl.tuple:
    """LayerNorm of whole rows of `S.outputs` channels, whose pieces are zero past the end."""
    total = pieces[0]
    for piece in tl.static_range(1, S.pieces):
        total += pieces[piece]
    mean = tl.sum(total, 1)[:, None] * (1.0 / S.outputs)
    squares = tl.zeros_like(total)
    for piece in tl.static_range(S.pieces):
        inside = within(piece_columns(0, piece, S), S.outputs, S.columns * S.pieces)[None, :]
        centred = tl.where(inside, pieces[piece] - mean, 0.0)
        squares += centred * centred
    scale = tl.rsqrt(tl.sum(squares, 1) * (1.0 / S.outputs) + S.eps)[:, None]
    normal = ()
    for piece in tl.static_range(S.pieces):
        normal = normal + (affine((pieces[piece] - mean) * scale, norm, piece_columns(0, piece, S), S.outputs),)
    return normal


@triton.jit
def affine(values: tl.tensor, norm: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return values * load_vector(norm, columns, WIDTH) + load_vector(norm + WIDTH, columns, WIDTH)


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    """Exact GELU to 5e-7, in a third of erf's instructions: a fitted polynomial gives log2 of the normal tail."""
    size = tl.abs(x)
    tail = -0.000473308621 * size + 0.00708454843
    tail = (((tail * size - 0.0518273495) * size - 0.45999249) * size - 1.15078782) * size - 1.00003763
    return tl.maximum(x, 0.0) - size * tl.exp2(tail)


@triton.jit
def block_input(x: tl.tensor, norm: tl.tensor, tokens: tl.tensor, real: tl.tensor, S: tl.constexpr) -> tl.tuple:
    """A half block's input as operands: normalised in V1, and zero where there is no token."""
    pieces = ()
    for piece in tl.static_range(S.pieces):
        at = x + tokens[:, None] * S.inputs + piece_columns(0, piece, S)[None, :]
        pieces = pieces + (tl.load(at, real[:, None], 0.0),)
    if S.norm_before:
        pieces = normalise(pieces, norm, S)
    operands = ()
    for piece in tl.static_range(S.pieces):
        operands = operands + (operand(tl.where(real[:, None], pieces[piece], 0.0), S),)
    return operands


@triton.jit
def narrow(
    operands: tl.tuple, weight: tl.tensor, columns: tl.tensor, COLUMNS: tl.constexpr, S: tl.constexpr
) -> tl.tensor:
    """Whole rows times a few columns of a matrix."""
    total = tl.zeros((S.rows, columns.shape[0]), tl.float32)
    # Loads come in groups ahead of their products, so that their latencies overlap within the shared memory allowed.
    GROUP: tl.constexpr = S.pieces // S.load_groups
    for first in tl.static_range(0, S.pieces, GROUP):
        rights = ()
        for piece in tl.static_range(GROUP):
            rows = piece_columns(0, first + piece, S)
            rights = rights + (load_weight(weight, rows, columns, S.inputs, COLUMNS, columns.shape[0], S),)
        for piece in tl.static_range(GROUP):
            total = product(operands[first + piece], rights[piece], total, S)
    return total


@triton.jit
def widen(
    totals: tl.tuple,
    left: tl.tuple,
    weight: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    ROWS: tl.constexpr,
    S: tl.constexpr,
) -> tl.tuple:
    """Add a few channels, times their rows of a matrix, to every piece of the output."""
    rights = ()
    for piece in tl.static_range(S.pieces):
        rights = rights + (
            load_weight(weight, rows, piece_columns(first, piece, S), ROWS, S.outputs, S.columns * S.pieces, S),
        )
    added = ()
    for piece in tl.static_range(S.pieces):
        added = added + (product(left, rights[piece], totals[piece], S),)
    return added


@triton.jit
def finish(
    totals: tl.tuple,
    bias: tl.tensor,
    norm: tl.tensor,
    shortcut: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    real: tl.tensor,
    first: tl.tensor,
    S: tl.constexpr,
) -> None:
    """Bias, then any norm, GELU and residual, and the store."""
    pieces = ()
    for piece in tl.static_range(S.pieces):
        pieces = pieces + (totals[piece] + load_vector(bias, piece_columns(first, piece, S), S.outputs),)
    if S.norm_after:
        pieces = normalise(pieces, norm, S)
    for piece in tl.static_range(S.pieces):
        columns = piece_columns(first, piece, S)
        at = tokens[:, None] * S.outputs + columns[None, :]
        inside = real[:, None] & within(columns, S.outputs, S.columns * S.pieces)[None, :]
        values = pieces[piece]
        if S.gelu:
            values = gelu(values)
        if shortcut is not None:
            values += tl.load(shortcut + at, inside, 0.0)
        tl.store(out + at, values.to(out.dtype.element_ty), inside)
