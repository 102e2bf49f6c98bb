"""After ``fit``, a cell has one value or raises, whatever else is in its batch."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skdigest import TableEncoder

SMALL_INTEGERS = list(map(str, range(1, 60)))
NUMBER_CELLS = [
    "12",
    "850",
    "1,200",
    "25,000",
    "1.200",
    "1,5",
    "2.75",
    "1,234.5",
    "$1,200",
]
DATE_CELLS = [
    "2024-02-01",
    "01/02/2024",
    "13/02/2024",
    "02/13/2024",
    "01.02.2024",
    "05/05/2024",
]


def fit_encoder(cells):
    return TableEncoder(encoding="ordinal").fit(pd.DataFrame({"c": cells}))


def encode_cells(encoder, cells):
    return encoder.transform(pd.DataFrame({"c": cells})).ravel()


@pytest.mark.parametrize(
    ("training", "candidates"),
    [
        (np.arange(60), NUMBER_CELLS),
        (SMALL_INTEGERS, NUMBER_CELLS),
        (pd.date_range("2020", periods=9), DATE_CELLS),
    ],
)
@given(data=st.data())
def test_batch_value_equals_single_cell_value(training, candidates, data):
    encoder = fit_encoder(training)
    cells = data.draw(st.lists(st.sampled_from(candidates), min_size=2, max_size=4))
    try:
        expected = [encode_cells(encoder, [cell])[0] for cell in cells]
    except ValueError:
        with pytest.raises(ValueError, match="Column 'c'"):
            encode_cells(encoder, cells)
    else:
        assert_array_equal(encode_cells(encoder, cells), expected)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("1,5", 1.5),
        ("1.200", 1.2),
        ("1,234.5", 1234.5),
        ("1,234,567", 1234567),
        ("$1,200", 1200),
    ],
)
def test_unambiguous_cell_is_parsed_after_a_fit_on_integers(cell, expected):
    assert encode_cells(fit_encoder(SMALL_INTEGERS), [cell]) == [expected]


@pytest.mark.parametrize(
    ("training", "cells"),
    [
        (SMALL_INTEGERS, ["25,000", "12", "30"]),
        (SMALL_INTEGERS, ["1,200", "850"]),
        (["850 kg", "900 kg"], ["1.200 kg"]),
        (["2020-01-01", "2020-01-02"], ["01/02/2024", "13/02/2024"]),
    ],
)
def test_ambiguous_cell_raises_after_fit(training, cells):
    with pytest.raises(ValueError, match=f"Column 'c' holds text such as '{cells[0]}'"):
        encode_cells(fit_encoder(training), cells)


@pytest.mark.parametrize("cell", ["25,000", "25,123", "25.000", "25.000 €"])
def test_separator_among_small_integers_raises_in_fit(cell):
    with pytest.raises(ValueError, match="thousands or decimals"):
        fit_encoder([cell, *SMALL_INTEGERS])


def test_floats_with_three_decimals_are_not_ambiguous():
    values = np.arange(1001, 1060) / 1000
    cells = [f"{value:.3f}" for value in values]
    assert_array_equal(encode_cells(fit_encoder(cells), cells), values)
