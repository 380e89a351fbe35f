import numpy as np
import pytest

from reverie.engine.backend.decimals import scan_decimals


def test_numbers_are_read_exactly_and_text_is_passed_on():
    rng = np.random.default_rng(0)
    cells = [f"{value:.{rng.integers(10)}f}" for value in rng.normal(scale=1000, size=500)]
    block = "".join(f'{n},"a,{n}",{cell}\r\n' for n, cell in enumerate(cells)) + ",b,\n"
    found = scan_decimals(block.encode(), 501, ",", ".", [int, str, float])
    np.testing.assert_array_equal(found.numbers, [[*range(500), np.nan], [*map(float, cells), np.nan]])
    assert found.rest.decode().splitlines() == [*(f'"a,{n}"' for n in range(500)), "b"]


@pytest.mark.parametrize("line", ["007,1", "1.5,1", "1,1e3", "1,1234567890123456", "1", "1,2,3", "1,-", "1,."])
def test_anything_else_is_left_to_a_general_parser(line):
    assert scan_decimals(f"1,2.5\n{line}\n".encode(), 2, ",", ".", [int, float]) is None
