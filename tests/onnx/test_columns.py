"""The graphs that read columns give the codes and encodings of ``_inputs``."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from skdigest import TableEncoder
from skdigest._inputs import CALENDAR_PARTS, LevelMatcher
from skdigest._inputs.date_features import compute_part_values
from skdigest._onnx.calendar import DateColumns
from skdigest._onnx.functions import compute_asinh, compute_normal_cdf
from skdigest._onnx.graph import Tensor
from skdigest._onnx.levels import encode_numbers, encode_strings
from skdigest._onnx.lookup import LookupTable, look_up_tables
from skdigest._onnx.serialization import Output, build_model
from tests.onnx_runtime import create_session, run_export

FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.text(
    "aAsSßẞkK\u212aéÉe\u0301İi\u0131\u03c3ςΣ10.-+\uff11 \t\xa0|\\", max_size=4
)
LEVEL_SETS = {
    "words": ["Paris", "New York", "it's", "a|b", "(x", "\\d", "K", "none", "1:a"],
    "accents": ["Größe", "Besançon", "İzmir", "ΟΔΟΣ", "東京", "한국", "😀", "a\0b"],
    "ambiguous": ["ab", "AB", "cd", "cd ", "NA", "Na", "7", "07"],
    "numerals": ["0", "1", "007", "-3", "2.5", "other"],
    "versions": ["1.10", "1.2.3", "1.1.0-Beta"],
    "days": ["2020-01-05", "2021-02-03T00:00:00.000000"],
    "widths": ["B2-x", "ガス", "\uff2a\uff32", "MASSSTAB", "Strasse"],
    "none": [],
}
OTHER_CELLS = [
    *("", " ", "\t\n", "\xa0", "N/A", "nan", " NULL ", "na", "?", "None", "unseen"),
    *("7", "7.0", "+7", "-3.00", "2.50", "True", "FALSE", "1.0", "1.1", "0.0"),
    *("2020-01-05 00:00:00", "2021-02-03", "a", "b", "x", "Pari", "Paris x", "0:K"),
    *("\uff42\uff12\uff0dX", "\uff76\uff9e\uff7d", "j\uff52", "Maßstab", "Straße"),
]


def evaluate_function(function, values):
    """Return the flattened ``function`` of a tensor of shape (len(values), 1)."""
    tensor = Tensor("Input", values.dtype)
    result = function(tensor.reshape_rows(1)).reshape_rows()
    proto = build_model("test", {"x": tensor}, {"y": Output(result)}, {})
    return create_session(proto).run(None, {"x": values})[0]


def list_variants(level):
    forms = [level, level.upper(), level.lower(), level.title()]
    forms += [unicodedata.normalize("NFD", form) for form in forms]
    paddings = [f"  {level}", f"{level}\r\n", f"\u3000{level}\xa0"]
    return [*forms, *paddings, level.replace(" ", " \t")]


@given(st.lists(FINITE_FLOATS, max_size=40, unique=True), st.lists(st.floats()))
def test_lookup_equals_sorted_search(edges, values):
    edges = np.sort(edges)
    with np.errstate(over="ignore"):
        neighbors = [np.nextafter(edges, limit) for limit in (-np.inf, np.inf)]
    values = np.concatenate([values, edges, *neighbors, [np.nan, np.inf, -np.inf]])
    table = LookupTable([0], [edges], np.arange(len(edges) + 2.0))
    bins = evaluate_function(lambda x: look_up_tables(x, [table]), values)
    expected = np.where(np.isnan(values), 0, 1 + edges.searchsorted(values))
    assert_array_equal(bins, expected)


def test_special_functions_have_double_precision():
    values = np.concatenate([np.linspace(-10, 10, 10_001), [-1e308, 1e160, 1e-300]])
    assert_allclose(
        evaluate_function(compute_asinh, values), np.arcsinh(values), atol=1e-15
    )
    assert_allclose(
        evaluate_function(compute_normal_cdf, values), ndtr(values), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("level_format", [{}, {"literal": True}], ids=["", "literal"])
@pytest.mark.parametrize("name", LEVEL_SETS)
def test_strings_get_the_codes_of_the_matcher(name, level_format):
    levels = LEVEL_SETS[name]
    matcher = LevelMatcher(levels, level_format)
    cells = [cell for level in levels for cell in list_variants(level)] + OTHER_CELLS
    # Format 1 takes this for a level, and any blank cell is missing in ONNX.
    cells = [cell for cell in cells if not (level_format and cell == "\xa0")]
    codes = evaluate_function(
        lambda x: encode_strings(x, [matcher]), np.array(cells, object)
    )
    expected = [matcher.encode([cell], "x")[0] for cell in cells]
    assert dict(zip(cells, map(str, codes), strict=True)) == dict(
        zip(cells, map(str, expected), strict=True)
    )


@given(st.lists(TEXTS, max_size=8, unique=True), st.data())
def test_string_never_gets_another_level(levels, data):
    levels = [level for level in levels if level.strip(" \t\r\n")]
    matcher = LevelMatcher(levels, {})
    cells = [cell for level in levels for cell in list_variants(level)]
    cells += data.draw(st.lists(TEXTS, min_size=1))
    codes = evaluate_function(
        lambda x: encode_strings(x, [matcher]), np.array(cells, object)
    )
    expected = np.array([matcher.encode([cell], "x")[0] for cell in cells])
    is_checked = np.isin(np.array(cells, object), np.array(levels, object))
    is_checked |= codes != matcher.unseen_code
    assert_array_equal(codes[is_checked], expected[is_checked])


@pytest.mark.slow
def test_thousands_of_levels_match_in_any_case():
    levels = [f"Shop number {index}" for index in range(1500)]
    matcher = LevelMatcher(levels, {"rest": levels[3]})
    cells = np.array([*map(str.upper, levels), "unseen"], object)
    codes = evaluate_function(lambda x: encode_strings(x, [matcher]), cells)
    assert_array_equal(codes, [*range(1500), 3])


def test_numbers_get_the_codes_of_the_matcher():
    matcher = LevelMatcher(["3", "0", "-1", "0.1", str(2**52)], {})
    values = [3, 0, -1, 0.1, float(np.float32(0.1)), 2**52, 2**52 + 1, 0.5, np.nan]
    codes = evaluate_function(lambda x: encode_numbers(x, [matcher]), np.array(values))
    assert_array_equal(codes, matcher.encode(values, "x"))


@pytest.mark.parametrize(
    "settings",
    [
        {"zone": None, "utc_season": True},
        {"zone": "+05:30", "hour_step": 600},
        {"zone": "Australia/Lord_Howe"},
    ],
    ids=str,
)
def test_calendar_parts_equal_those_of_the_schema(settings):
    date_format = settings | {
        "holidays": {"first": [-3, 19_000], "second": [19_001]},
        "special_days": ["Feb 28", "4th Thu of Nov", "last Mon of May"],
    }
    centuries = np.random.default_rng(0).uniform(-1.2e10, 1.2e10, 3000)
    leap_year = pd.date_range("2023-12-30", "2025-01-02", freq="5h", unit="s")
    clock_change = 1712415600 + np.array([-1800, -1, -0.5, 0, 1800])
    holidays = 86400.0 * np.array([-3, 19_000, 19_001])
    seconds = np.concatenate(
        [centuries, leap_year.asi8, clock_change, holidays, [253402214400, np.nan]]
    )
    parts = [part for part in CALENDAR_PARTS if part != "elapsed"]

    def compute_parts(tensor):
        first, *others = map(DateColumns(tensor, date_format, 1).compute_part, parts)
        return first.apply_operator("Concat", *others, axis=0)

    expected = [
        compute_part_values(seconds[:, None], 0, date_format, part) for part in parts
    ]
    assert_array_equal(evaluate_function(compute_parts, seconds), np.ravel(expected))


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"scaling": "robust", "max_categories": 2, "date_trend": False},
        {"encoding": "ordinal"},
    ],
    ids=str,
)
def test_graph_equals_table_encoder(parameters):
    rng = np.random.default_rng(0)
    dates = pd.date_range("2020", periods=300, freq="31h", tz="Europe/Oslo", unit="us")
    X = pd.DataFrame(
        {
            "number": rng.lognormal(size=300),
            "constant": 0.1,
            "empty": np.nan,
            "complete": rng.choice(list("abcd"), 300),
            "incomplete": rng.choice(["x", "y", None], 300),
            "code": rng.integers(3, size=300).astype(float),
            "day": pd.Categorical(rng.choice(dates[:3].tz_localize(None), 300)),
            "id": [f"row-{index}" for index in range(300)],
            "date": dates,
            "wait": pd.to_timedelta(rng.integers(1000, size=300), "s"),
        }
    )
    encoder = TableEncoder(
        categorical_features=["code"], holidays=dates[::50].date, **parameters
    ).fit(X)
    X.loc[0] = None
    X.loc[1:2, "number"] = [np.inf, -np.inf]
    X.loc[1:2, "constant"] = [float(np.float32(0.1)), 0.2]
    X.loc[1, ["empty", "complete", "code"]] = [1.0, "unseen", 99.0]
    proto = encoder._build_onnx_model()
    assert "id" not in [tensor.name for tensor in proto.graph.input]
    (encoded,) = run_export(proto, X).values()
    assert_allclose(encoded, encoder.transform(X), atol=1e-9)
