"""Tables and Dask frames for the tests of this package."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def make_frame(partitions):
    """Return a Dask frame that yields exactly these partitions, with their dtypes."""
    with_columns = next(partition for partition in partitions if len(partition))
    return dd.from_map(
        lambda index: partitions[index],
        range(len(partitions)),
        meta=with_columns[:0],
        enforce_metadata=False,
    )


def split_table(table, n_partitions=3):
    bounds = np.linspace(0, len(table), n_partitions + 1).astype(int)
    return make_frame([table[bounds[i] : bounds[i + 1]] for i in range(n_partitions)])


def make_table(n_rows, seed=0, n_shops=60):
    """Return features, and the true additive score of each row."""
    rng = np.random.default_rng(seed)
    shops = rng.integers(n_shops, size=n_rows)
    X = pd.DataFrame(
        {
            "a": rng.normal(size=n_rows),
            "b": rng.integers(10, size=n_rows),
            "shop": np.char.add("shop_", shops.astype(str)).astype(object),
        }
    )
    shop_effects = np.random.default_rng(99).normal(0, 0.5, n_shops)
    scores = np.sin(2 * X["a"]) + 0.1 * X["b"] + shop_effects[shops]
    return X, scores.to_numpy()
