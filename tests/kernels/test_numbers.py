"""The real kernels under Triton's interpreter, against PyTorch."""

import random

import pytest

from benchmarks.coverage import SHAPES, Shape
from swin_deploy.kernels.interpreter import Interpreter
from swin_deploy.kernels.reference import run_reference


@pytest.fixture(scope="module")
def interpreter():
    with Interpreter() as launch:
        yield launch


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_covered_shape(shape, interpreter):
    task = shape.task()
    assert shape.error(task, interpreter) <= 1
    assert shape.error(task, run_reference) <= 1


@pytest.mark.parametrize("seed", range(16))
def test_seeded_geometry(seed, interpreter):
    chance = random.Random(seed)
    window = chance.choice([2, 3, 4, 7])
    size = tuple(chance.choice([1, window - 1, window, window + 1, 2 * window, 2 * window + 1]) for _ in "hw")
    switches = {
        "shift_rule": chance.choice(["fixed", "drop_per_axis", "drop_jointly"]),
        "pad_order": chance.choice(["pad_first", "shift_first"]),
    }
    for level in ("fused", "attention"):
        shape = Shape("attention", level, 32, window, chance.choice([1, 2]))
        assert shape.error(shape.task(size, batch=2, **switches), interpreter) <= 1


def test_a_head_width_that_is_no_power_of_two(interpreter):
    shape = Shape("attention", "linear", 60, 8, 2)
    assert shape.error(shape.task(head_width=10), interpreter) <= 1
