"""MAMLRegressor on new tasks of ten rows: sine waves, and districts of California."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from benchmarks.data.tables import load_table
from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import MAMLRegressor, NeuralRegressor, TableEncoder

N_SHOTS = 10
METHODS = (
    "MAML",
    "MAML, first order",
    "Pooled network, fine-tuned",
    "Pooled boosting",
    "The same, plus the task's mean residual",
    "Ridge for each task",
)
Adapter = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def load_tasks(
    dataset: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X, y and each row's task, in random order."""
    if dataset == "sinusoids":
        groups = np.arange(1000).repeat(30)
        x = rng.uniform(-5, 5, len(groups))
        amplitude, phase = rng.uniform([0.1, 0], [5, np.pi], (1000, 2))[groups].T
        return x[:, None], amplitude * np.sin(x - phase), groups
    table = load_table(dataset).sample(frac=1, random_state=rng)
    cells = table.groupby(
        [table.pop("latitude") // 0.1, table.pop("longitude") // 0.1]
    ).ngroup()
    keep_mask = cells.map(cells.value_counts()) >= 2 * N_SHOTS
    y = np.log(table.pop("target"))
    return (
        TableEncoder(scaling="robust").fit_transform(table[keep_mask]),
        y[keep_mask].to_numpy(),
        cells[keep_mask].to_numpy(),
    )


def fine_tune_network(
    model: NeuralRegressor, rate: float, n_steps: int, X: Any, y: Any, X_new: Any
) -> np.ndarray:
    """Take steps of gradient descent on a copy of a pooled network."""
    network = model._restore_network().requires_grad_(True)
    optimizer = torch.optim.SGD(network.parameters(), rate)
    support, query = (
        torch.tensor(model._inputs.prepare_rows(model._validate_and_encode(rows)))
        for rows in (X, X_new)
    )
    targets = torch.tensor((y - model.target_mean_) / model.target_scale_)
    for _ in range(n_steps):
        optimizer.zero_grad()
        (network(support)[:, 0] - targets).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimizer.step()
    return (
        network(query)[:, 0].detach().numpy() * model.target_scale_ + model.target_mean_
    )


def compute_error(
    adapt: Adapter, X: np.ndarray, y: np.ndarray, groups: np.ndarray
) -> float:
    """Adapt to each task's first rows; return the mean of the tasks' squared errors."""
    parts = (
        np.split(np.flatnonzero(groups == task), [N_SHOTS])
        for task in np.unique(groups)
    )
    return np.mean([np.mean((adapt(X[s], y[s], X[q]) - y[q]) ** 2) for s, q in parts])


def fit_adapter(
    method: str, X: np.ndarray, y: np.ndarray, groups: np.ndarray, seed: int
) -> Adapter:
    """Return a function from a few rows and new rows to predictions."""
    if method.startswith("MAML"):
        model = MAMLRegressor(
            first_order="first" in method, device="cpu", random_state=seed
        ).fit(X, y, groups)
        return lambda X, y, new: model.adapt(X, y).predict(new)
    if method.startswith("Ridge"):
        return lambda X, y, new: RidgeCV(np.logspace(-2, 3, 11)).fit(X, y).predict(new)
    if "network" in method:
        # The rate and the steps are chosen on tasks that the network has not seen.
        tuning_mask = np.isin(
            groups, np.random.default_rng(seed).permutation(np.unique(groups))[:30]
        )
        model = NeuralRegressor(device="cpu", random_state=seed).fit(
            X[~tuning_mask], y[~tuning_mask], groups=groups[~tuning_mask]
        )
        tunings = [
            partial(fine_tune_network, model, rate, n)
            for rate in (0.003, 0.01, 0.03, 0.1)
            for n in (3, 10, 30, 100)
        ]
        return min(
            tunings,
            key=lambda adapt: compute_error(
                adapt, X[tuning_mask], y[tuning_mask], groups[tuning_mask]
            ),
        )
    model = HistGradientBoostingRegressor(random_state=seed).fit(X, y)
    shifts = "residual" in method
    return lambda X, y, new: model.predict(new) + shifts * np.mean(y - model.predict(X))


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Hold out a fifth of the tasks."""
    rng = np.random.default_rng(seed)
    metrics: Metrics = {}
    X, y, groups = load_tasks(dataset, rng)
    test_mask = np.isin(groups, rng.permutation(np.unique(groups))[::5])
    with measure_cpu_time(metrics, "Fit, CPU s"):
        adapt = fit_adapter(
            method, X[~test_mask], y[~test_mask], groups[~test_mask], seed
        )
    return metrics | {
        "Squared error": compute_error(
            adapt, X[test_mask], y[test_mask], groups[test_mask]
        )
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate error and time, with the methods down the side."""
    transposed = results.rename(columns={"method": "dataset", "dataset": "method"})
    return "\n".join(
        format_mean_and_std(transposed, [name])
        for name in ("Squared error", "Fit, CPU s")
    )


SUITE = Suite(
    "transfer", METHODS, ("sinusoids", "california_housing"), run_trial, format_report
)
