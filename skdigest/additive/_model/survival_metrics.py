"""The metrics, calibration and Kaplan-Meier curves of a survival model's scores."""

import numpy as np

from skdigest._stats.subsampling import subsample_rows
from skdigest.additive._model.metrics import (
    RiskGroupCurve,
    ScoredRows,
    ValidationResult,
    group_by_prediction,
)
from skdigest.additive._survival.hazard import BaselineHazard, compute_survival
from skdigest.additive._survival.statistics import (
    compute_brier_score,
    compute_concordance,
    estimate_kaplan_meier,
)

N_RISK_GROUPS = 4
N_CURVE_TIMES = 100
# A group's predicted curve is the mean of at most about this many rows.
MAX_CURVE_ROWS = 2000


def compute_survival_validation(
    baseline: BaselineHazard, horizon: float | None, rows: ScoredRows, source: str
) -> ValidationResult:
    """Compute the metrics of ``rows``, at most at the end of their follow-up."""
    _, raw_scores, outcomes, weights = rows
    if horizon is None:
        horizon = np.quantile(baseline["times"], 0.5, method="lower")
    horizon = min(horizon, outcomes["duration"].max())
    horizons = np.array([horizon], float)
    risks = 1 - compute_survival(baseline, raw_scores, horizons)[:, 0]
    metrics = {
        "concordance": compute_concordance(outcomes, raw_scores, weights),
        "Brier score": compute_brier_score(outcomes, risks, weights, horizon),
    }

    proportions = weights / weights.sum()
    deciles = group_by_prediction(raw_scores, proportions)
    decile_weights = np.bincount(deciles, proportions)
    observed_survival = [
        estimate_kaplan_meier(outcomes[mask], weights[mask], horizons)[0]
        for mask in _mask_groups(deciles)
    ]
    risk_groups = group_by_prediction(raw_scores, proportions, N_RISK_GROUPS)
    return {
        "source": source,
        "n_rows": len(outcomes),
        "figures": {name: x for name, x in metrics.items() if x is not None},
        "share": decile_weights,
        "predicted": np.bincount(deciles, proportions * risks) / decile_weights,
        "observed": 1 - np.array(observed_survival),
        "horizon": float(horizon),
        "risk_groups": [
            _compute_curves(baseline, raw_scores[mask], outcomes[mask], weights[mask])
            for mask in _mask_groups(risk_groups)
        ],
    }


def _mask_groups(groups: np.ndarray) -> list[np.ndarray]:
    return [groups == group for group in range(groups.max() + 1)]


def _compute_curves(
    baseline: BaselineHazard,
    raw_scores: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray,
) -> RiskGroupCurve:
    """Return a group's observed and predicted survival, while it has rows at risk."""
    # The last few rows at risk would make large steps that mean nothing.
    end = np.quantile(outcomes["duration"], 0.95, method="lower")
    times = np.linspace(0, end, N_CURVE_TIMES)
    sample = subsample_rows(np.argsort(raw_scores), MAX_CURVE_ROWS)
    survival = compute_survival(baseline, raw_scores[sample], times)
    return {
        "times": times,
        "observed": estimate_kaplan_meier(outcomes, weights, times),
        "predicted": np.average(survival, axis=0, weights=weights[sample]),
    }
