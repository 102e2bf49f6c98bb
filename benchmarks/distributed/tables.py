"""Generated tables, any partition of which can be made alone.

Besides the features, each generator returns the target ``y`` and its true ``mean``.
"""

from collections.abc import Callable, Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

from skdigest import GA2MClassifier, GA2MRegressor

PARTITION_ROWS = 250_000
N_MERCHANTS = 2000
N_POSTCODES = 8000
N_SHOPS = 100
N_DAYS = 1000
# The test rows follow the training rows, for this fraction of their period.
TEST_PERIOD = 0.05


def make_payments(times: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Two classes, from 18 numbers and two string columns of 5 and 2,000 levels."""
    x = rng.normal(size=(18, len(times)))
    x[13] = x[0] + 0.3 * x[13]
    merchants = _draw_zipf(N_MERCHANTS, len(times), rng)
    channels = rng.integers(5, size=len(times))
    logits = (
        np.sin(2 * x[0])
        + x[1] * x[2]
        + np.abs(x[3])
        + (x[4] > 0) * x[5]
        + 0.3 * x[6:12].sum(axis=0)
        + 0.2 * (channels - 2) * x[12]
        + 0.5 * _draw_effects(N_MERCHANTS)[merchants]
    )
    x[6, rng.random(len(times)) < 0.05] = np.nan
    return (
        pd.DataFrame(x.T)
        .add_prefix("x")
        .assign(
            merchant=_format_levels("merchant", N_MERCHANTS, merchants),
            channel=_format_levels("channel", 5, channels),
            y=rng.random(len(times)) < expit(logits - 1),
            mean=expit(logits - 1),
        )
    )


def make_claims(times: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Counts with an exposure; each of 8,000 postcodes lies in one of 40 regions."""
    n_rows = len(times)
    postcodes = _draw_zipf(N_POSTCODES, n_rows, rng)
    age = rng.integers(18, 90, n_rows)
    power = rng.lognormal(4.5, 0.4, n_rows).round()
    exposure = rng.uniform(0.1, 1, n_rows)
    log_rates = (
        np.exp((18 - age) / 8) * (1 + 0.5 * (power > 120))
        + 0.5 * np.log(power / 90)
        + 0.4 * _draw_effects(N_POSTCODES)[postcodes]
        + 0.2 * _draw_effects(40)[postcodes % 40]
    )
    mean = 0.3 * exposure * np.exp(log_rates)
    return pd.DataFrame(
        {
            "postcode": _format_levels("postcode", N_POSTCODES, postcodes),
            "region": _format_levels("region", 40, postcodes % 40),
            "age": age,
            "licence years": (age - 18 - rng.poisson(3, n_rows)).clip(0),
            "power": power,
            "exposure": exposure,
            "y": rng.poisson(mean),
            "mean": mean,
        }
    )


def make_sales(times: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """A regression in order of date, in which each of 100 shops has its own trend."""
    n_rows = len(times)
    days = (N_DAYS * times).astype(int)
    shops = rng.integers(N_SHOPS, size=n_rows)
    price = rng.lognormal(0, 0.5, n_rows)
    discount = rng.choice([0, 0.1, 0.2, 0.5], n_rows)
    levels, slopes = _draw_effects(2 * N_SHOPS).reshape(2, -1)
    mean = (
        levels[shops]
        + (1 + slopes[shops]) * times
        + 0.5 * (days % 7 == 5)
        + 0.4 * np.sin(2 * np.pi * days / 365.25)
        - np.log(price) * (1 + 2 * discount)
    )
    return pd.DataFrame(
        {
            "day": np.datetime64("2022-01-01", "s") + days.astype("m8[D]"),
            "shop": _format_levels("shop", N_SHOPS, shops),
            "price": price,
            "discount": discount,
            "y": mean + rng.normal(size=n_rows),
            "mean": mean,
        }
    )


class Task(NamedTuple):
    """A generator of rows, their estimator, and the loss of its method's output."""

    make_rows: Callable[[np.ndarray, np.random.Generator], pd.DataFrame]
    estimator: Any
    method: str
    compute_loss: Callable[[Any, Any], float]

    def make_partition(self, index: int, n_rows: int) -> pd.DataFrame:
        """Return one partition of a training table of ``n_rows``."""
        stop = min((index + 1) * PARTITION_ROWS, n_rows)
        times = np.arange(index * PARTITION_ROWS, stop) / n_rows
        rows = self.make_rows(times, np.random.default_rng([1, index]))
        return rows.drop(columns="mean")

    def iter_partitions(self, n_rows: int) -> Iterator[pd.DataFrame]:
        """Yield all partitions of a training table of ``n_rows``."""
        for index in range(ceil(n_rows / PARTITION_ROWS)):
            yield self.make_partition(index, n_rows)

    def predict_test_rows(self, model: Any) -> tuple[float, np.ndarray]:
        """Return the loss on later rows over that of the true mean, and the output."""
        times = np.linspace(1, 1 + TEST_PERIOD, 500_000)
        rows = self.make_rows(times, np.random.default_rng(2))
        output = getattr(model, self.method)(rows.drop(columns=["y", "mean"]))
        true_loss = self.compute_loss(rows["y"], rows["mean"])
        return self.compute_loss(rows["y"], output) / true_loss, output


TASKS = {
    "payments": Task(
        make_payments, GA2MClassifier(random_state=0), "predict_proba", log_loss
    ),
    "claims": Task(
        make_claims,
        GA2MRegressor(loss="poisson", exposure_column="exposure", random_state=0),
        "predict",
        mean_poisson_deviance,
    ),
    "sales": Task(
        make_sales, GA2MRegressor(random_state=0), "predict", mean_squared_error
    ),
}


def _draw_effects(n_levels: int) -> np.ndarray:
    """Return the same standard normal effects on every call."""
    return np.random.default_rng(n_levels).normal(size=n_levels)


def _draw_zipf(n_levels: int, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    weights = 1 / (10 + np.arange(n_levels))
    return rng.choice(n_levels, n_rows, p=weights / weights.sum())


def _format_levels(prefix: str, n_levels: int, indices: np.ndarray) -> Any:
    names = pd.array([f"{prefix}_{index}" for index in range(n_levels)], "string")
    return names[indices]
