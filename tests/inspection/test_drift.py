"""``feature_drift`` on batches with simulated changes, and without."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skdigest import feature_drift
from skdigest.inspection import DriftDisplay


def make_batch(n_rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.6, n_rows),
            "price": rng.choice([0.1, 4.99, 9.99], n_rows),
            "age": np.where(
                rng.random(n_rows) < 0.05, np.nan, rng.normal(40, 9, n_rows)
            ),
            "$shop^$": rng.choice(list("abcd"), n_rows, p=[0.6, 0.3, 0.09, 0.01]),
            "town": [f"t{k}" for k in rng.zipf(1.6, n_rows)],
            "time": pd.Timestamp(2020 + seed, 1, 1)
            + pd.to_timedelta(3 * rng.random(n_rows), "D"),
            "key": [f"k{seed}-{i}" for i in range(n_rows)],
        }
    )


CHANGES = {
    "income": lambda X: X["income"] / 12,
    "price": lambda X: X["price"].replace(4.99, 9.99),
    "age": lambda X: X["age"].where(X.index % 4 > 0),
    "$shop^$": lambda X: X["$shop^$"].where(X.index % 20 > 0, "new"),
    "time": lambda X: X["time"].dt.normalize(),
}


@pytest.mark.parametrize("column", CHANGES)
def test_only_changed_column_is_flagged(column):
    new = make_batch(500, 1).assign(**{column: CHANGES[column]})
    result = feature_drift(make_batch(2000, 0), pl.from_pandas(new), alpha=0.001)
    assert result.feature[result.drifted].tolist() == [column]
    DriftDisplay.from_result(result).figure_.canvas.draw()


@pytest.mark.parametrize("n_rows", [5, 300])
def test_unchanged_batches_are_rarely_flagged(n_rows):
    results = (
        feature_drift(
            make_batch(600, seed), make_batch(n_rows, seed + 50).astype({"price": "f4"})
        )
        for seed in range(40)
    )
    assert np.mean([result.drifted.any() for result in results]) <= 0.1


def test_effect_sizes_match_simulated_changes():
    reference = make_batch(5000, 0)
    new = make_batch(5000, 1).assign(age=lambda X: CHANGES["age"](X) + 4.5)
    table = pd.DataFrame(
        feature_drift(
            reference, new.assign(**{"$shop^$": CHANGES["$shop^$"]})
        ).to_table()
    )
    table = table.set_index("feature")
    assert table.loc["age", "shift"] == pytest.approx(0.5, abs=0.08)
    assert table.loc["age", "missing_now"] == new["age"].isna().mean()
    assert table.loc["$shop^$", "new_categories"] == 0.05


def test_different_columns_raise_value_error():
    with pytest.raises(ValueError, match="feature names should match"):
        feature_drift(make_batch(50, 0), make_batch(50, 1).drop(columns="age"))


def test_later_timestamps_are_not_flagged_but_missing_identifiers_are():
    rows = pd.DataFrame(
        {
            "time": pd.date_range("2024-03-01", periods=700, freq="min"),
            "key": [f"order-{number:05}-x" for number in range(700)],
        }
    )
    reference = rows[:500]
    new = rows[500:]
    assert feature_drift(reference, new).drifted.tolist() == [False, False]
    assert feature_drift(reference, new.assign(key=None)).drifted.tolist() == [
        False,
        True,
    ]
