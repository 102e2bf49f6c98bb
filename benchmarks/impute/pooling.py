"""How often Rubin's rules on GRUIImputer's draws cover a true regression slope."""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import linregress

import skdigest
from benchmarks.harness import Metrics, Suite, format_table
from benchmarks.impute.accuracy import GRUI_METHOD, warm_up
from skdigest.impute import pool_estimates

N_CASES = 300
N_DRAWS = 20
SLOPE = 0.8
DESIGNS = ("table, predictor", "table, outcome")


def simulate_data(
    design: str, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return complete data and a copy that lacks about 40% of x, or of y.

    Missingness depends on the other column.
    """
    x = rng.normal(size=N_CASES)
    y = SLOPE * x + 0.6 * rng.normal(size=N_CASES)
    table = pd.DataFrame({"x": x, "y": y, "z": 0.5 * x + rng.normal(size=N_CASES)})
    is_predictor = design.endswith("predictor")
    masked_column = "x" if is_predictor else "y"
    cause = y if is_predictor else x
    mask = rng.random(N_CASES) < expit(cause - 0.5)
    return table, table.assign(**{masked_column: table[masked_column].mask(mask)})


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Regress y on x in each draw, and pool the slopes."""
    truth, incomplete = simulate_data(dataset, np.random.default_rng(seed))
    imputer = skdigest.GRUIImputer(device="cpu", random_state=seed).fit(incomplete)
    draws = imputer.sample(incomplete, 10 * N_DRAWS)[..., :2]
    fits = [linregress(*draw.T) for draw in draws[:N_DRAWS]]
    pooled = pool_estimates(
        [fit.slope for fit in fits],
        [fit.stderr**2 for fit in fits],
        degrees_of_freedom=N_CASES - 2,
    )
    is_missing = incomplete[["x", "y"]].isna().to_numpy()
    lower, upper = np.quantile(draws[:, is_missing], [0.05, 0.95], axis=0)
    values = truth[["x", "y"]].to_numpy()[is_missing]
    return {
        "Slope covered, %": 100.0 * bool(pooled.lower[0] <= SLOPE <= pooled.upper[0]),
        "Mean slope": pooled.estimate[0],
        "Mean standard error": pooled.standard_error[0],
        "Values covered, %": 100 * np.mean((lower <= values) & (values <= upper)),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means over the simulations."""
    metrics = results.drop(columns=["method", "seed", "peak_mb"])
    return format_table(metrics.groupby("dataset", sort=False).mean(), "Missing")


SUITE = Suite(
    name="impute_pooling",
    methods=(GRUI_METHOD,),
    datasets=DESIGNS,
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    n_seeds=100,
)
