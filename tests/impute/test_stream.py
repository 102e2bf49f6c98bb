"""A stream, against the causal imputer on the whole table."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skdigest import GRUIImputer
from tests.impute.test_drift import make_plant

FAST_PARAMS = {"max_iter": 5, "hidden_size": 8, "causal": True, "random_state": 0}
KEY_PARAMS = {"id_column": "site", "time_column": "time"}


def make_sites(n_rows, seed):
    """Return interleaved sites with irregular times, a constant and a category."""
    rng = np.random.default_rng(seed)
    sites = []
    for index, site in enumerate("abcd"):
        rows = make_plant(700, seed + index)[1][:n_rows].rename_axis("time")
        rows = rows.assign(size=10.0 * index, owner="xy"[index % 2])
        rows = rows.assign(state=rng.choice(["on", "off"], n_rows))
        rows = rows.mask(rng.random(rows.shape) < 0.3)
        sites.append(rows.assign(site=site).sample(frac=0.8, random_state=seed))
    return pd.concat(sites).sort_index(kind="stable").reset_index()


@pytest.fixture(scope="module", params=[7, 8])
def imputer(request):
    model = GRUIImputer(window=request.param, **FAST_PARAMS, **KEY_PARAMS)
    model.fit(make_sites(100, 0))
    # With the whole correction, any difference in the network's input shows.
    model.trust_ = 1.0
    model.relative_weights_[:] = 1.0
    model.level_correction_weight_ = 1.0
    return model


@settings(max_examples=5)
@given(st.integers(0, 999), st.lists(st.integers(0, 250), min_size=8, max_size=15))
def test_stream_equals_transform_for_any_batches(imputer, seed, cuts):
    table = make_sites(80, seed)
    table.loc[20:200, ["meter", "power"]] = np.nan
    table.loc[210:230:3, "trend"] = -999
    table["owner"] = table["owner"].replace("y", "unseen")
    stream = imputer.create_stream()
    bounds = pairwise([0, *sorted(cuts), len(table)])
    parts = [stream.transform(table[start:stop]) for start, stop in bounds]
    pd.testing.assert_frame_equal(
        pd.concat(parts), imputer.transform(table), check_exact=True
    )


def test_stream_of_single_rows_has_bounded_memory():
    X = make_plant()[1].to_numpy()
    model = GRUIImputer(ordered=True, window=8, **FAST_PARAMS).fit(X[:300])
    model.trust_ = 1.0
    model.relative_weights_[:] = 1.0
    stream = model.create_stream()
    empty_size = len(pickle.dumps(stream))
    parts = [stream.transform(row[None]) for row in X[300:600]]
    saved = pickle.dumps(stream)
    assert len(saved) - empty_size < X[:50].nbytes
    assert b"impute._" not in saved
    parts.append(pickle.loads(saved).transform(X[600:]))
    assert_array_equal(np.concatenate(parts), model.transform(X[300:]))


def test_position_identifies_series_of_3d_array():
    stack = make_plant()[1].to_numpy().reshape(9, 100, 5)
    model = GRUIImputer(window=8, **FAST_PARAMS).fit(stack)
    model.trust_ = 1.0
    model.relative_weights_[:] = 1.0
    stream = model.create_stream()
    parts = [stream.transform(part) for part in np.split(stack, [1, 30, 31], axis=1)]
    assert_array_equal(np.concatenate(parts, axis=1), model.transform(stack))


def test_stream_accepts_polars_rows_and_dicts(imputer):
    table = make_sites(10, 1)
    stream = imputer.create_stream()
    stream.transform(pl.from_pandas(table[:-1]))
    row = table.iloc[-1].to_dict() | {"power": None}
    expected = imputer.transform(table.assign(power=[*table["power"][:-1], np.nan]))
    assert stream.transform(row)["power"].item() == expected["power"].iloc[-1]


def test_late_row_raises_and_leaves_memory_unchanged(imputer):
    table = make_sites(30, 1)
    stream = imputer.create_stream()
    stream.transform(table[:50])
    with pytest.raises(ValueError, match="earlier than the last row of its series 'a'"):
        stream.transform(table)
    assert stream.transform(table[50:]).equals(imputer.transform(table)[50:])
    stream.drop_series("a")
    rows = table[table["site"] == "a"]
    assert stream.transform(rows).equals(imputer.transform(rows))


def test_stream_is_unaffected_by_refit_and_requires_causal_imputer():
    X = make_plant()[1][:100]
    model = GRUIImputer(**FAST_PARAMS | {"max_iter": 1}).fit(X)
    expected = model.transform(X)
    stream = model.create_stream()
    model.set_params(causal=False).fit(X)
    assert_array_equal(stream.transform(X), expected)
    with pytest.raises(ValueError, match="causal=True"):
        model.create_stream()


def test_transform_warns_about_series_without_history(imputer):
    first_rows = make_sites(10, 1).groupby("site").head(1)
    with pytest.warns(UserWarning, match=r"create_stream\(\)"):
        imputer.transform(first_rows)
