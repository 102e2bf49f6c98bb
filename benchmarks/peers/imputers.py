"""Imputers that are built from trees: one for series, and two for mixed tables."""

from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import pandas as pd
from lightgbm import Booster, LGBMRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

# A time bound on one variable's training rows.
MAX_ROWS = 50_000
MISSFOREST_ROUNDS = 4


def fit_boosted_imputer(
    train: pd.DataFrame,
    masks: list[np.ndarray],
    interpolate: Callable[[pd.DataFrame], np.ndarray],
) -> Callable[[pd.DataFrame], np.ndarray]:
    """Fit LightGBM for each variable, to correct interpolation on masked cells.

    The features are the hour, the row's other variables and their interpolations, the
    variable's nearest observations with their distances, and its values 24 rows away.
    """

    def compute_features(
        table: pd.DataFrame,
    ) -> tuple[np.ndarray, Callable[..., np.ndarray]]:
        """Return the interpolation, and a function that selects a feature matrix."""
        hours = table.index.get_level_values("hour").to_numpy(float)[:, None]
        values = table.groupby("id")
        observed_hours = (table * 0 + hours).groupby("id")
        baseline = interpolate(table)
        baseline_by_id = pd.DataFrame(baseline, table.index).groupby("id")
        neighbor_sum = baseline_by_id.shift(1) + baseline_by_id.shift(-1)
        curvature = table.to_numpy() - neighbor_sum.to_numpy() / 2
        neighbors = [values.ffill(), values.bfill()]
        neighbors += [values.shift(lag) for lag in (2, -2, 24, -24)]
        cell_features = [neighbor.to_numpy() - baseline for neighbor in neighbors]
        cell_features.append(hours - observed_hours.ffill().to_numpy())
        cell_features.append(observed_hours.bfill().to_numpy() - hours)
        row_features = np.hstack([hours % 24, table, baseline, curvature])
        row_features = row_features.astype(np.float32)

        def select_features(j: int, rows: np.ndarray) -> np.ndarray:
            columns = [feature[rows, j] for feature in cell_features]
            return np.column_stack([row_features[rows], *columns])

        return baseline, select_features

    cases = [(mask, *compute_features(train.mask(mask))) for mask in masks]
    models = {}
    for j, truth in enumerate(train.to_numpy().T):
        X = np.vstack([select(j, mask[:, j]) for mask, _, select in cases])
        y = np.concatenate(
            [(truth - baseline[:, j])[mask[:, j]] for mask, baseline, _ in cases]
        )
        rows = np.random.default_rng(0).permutation(len(y))[:MAX_ROWS]
        if len(y) > 1:
            model = LGBMRegressor(
                objective="l1", n_estimators=200, n_jobs=1, verbose=-1
            )
            models[j] = model.fit(X[rows], y[rows]).booster_

    def fill_table(table: pd.DataFrame) -> np.ndarray:
        baseline, select_features = compute_features(table)
        filled = baseline.copy()
        missing = table.isna().to_numpy()
        for j, model in models.items():
            if missing[:, j].any():
                X = select_features(j, missing[:, j])
                filled[missing[:, j], j] += model.predict(X, num_threads=1)
        return filled

    return fill_table


def impute_missforest(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Fill each column in turn by a forest of 100 trees (Stekhoven and Bühlmann)."""
    categorical = table.select_dtypes("category").columns
    missing = table.isna()
    codes = table.assign(**{name: table[name].cat.codes for name in categorical})
    codes = codes.astype(float).mask(missing)
    initial_fills = {
        name: column.mode()[0] if name in categorical else column.mean()
        for name, column in codes.items()
    }
    codes = codes.fillna(initial_fills)
    missing_counts = missing.sum().sort_values()
    for _ in range(MISSFOREST_ROUNDS):
        for name in missing_counts[missing_counts > 0].index:
            forest_class = (
                RandomForestClassifier if name in categorical else RandomForestRegressor
            )
            X = codes.drop(columns=name).to_numpy()
            rows = missing[name].to_numpy()
            forest = forest_class(max_features="sqrt", random_state=seed)
            forest.fit(X[~rows], codes[name][~rows])
            codes.loc[rows, name] = forest.predict(X[rows])
    decoded = {
        name: pd.Categorical.from_codes(
            codes[name].astype(int), dtype=table[name].dtype
        )
        for name in categorical
    }
    return codes.assign(**decoded)


def impute_miceforest(
    table: pd.DataFrame, seed: int, n_candidates: int = 5
) -> pd.DataFrame:
    """Run two rounds, as its first example does; with 0 candidates it does not draw.

    Its default way of drawing categories fails on levels that are certain.
    """
    from miceforest import ImputationKernel

    # LightGBM rejects some characters in names.
    renamed = table.set_axis([f"x{j}" for j in range(table.shape[1])], axis=1)
    kernel = ImputationKernel(
        renamed,
        mean_match_candidates=n_candidates,
        mean_match_strategy="fast",
        random_state=seed,
    )
    # It passes by position what LightGBM 4.7 takes only by name.
    inner_predict = Booster._Booster__inner_predict
    with patch.object(
        Booster,
        "_Booster__inner_predict",
        lambda self, i=0, data_idx=0: inner_predict(self, data_idx=i or data_idx),
    ):
        kernel.mice(2)
    return kernel.complete_data().set_axis(table.columns, axis=1)
