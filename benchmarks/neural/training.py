"""The cost of one training step: the engine, a bare torch loop and default skorch."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)

N_ROWS = 12_800
N_FEATURES = 32
BATCH_SIZE = 128
N_EPOCHS = 5
N_REPEATS = 5
WIDTHS = {"32-64-64-2": 64, "32-256-256-2": 256}


def train_epochs(method: str, module: Any, X: np.ndarray, y: np.ndarray) -> None:
    """Train for a few epochs, shuffling for each."""
    import torch
    from torch.nn.functional import cross_entropy

    if method == "Engine":
        from skdigest._training.batches import RowBatches
        from skdigest._training.engine import OptimizerConfig, train_module

        batches = RowBatches((X, y), BATCH_SIZE, torch.Generator())
        train_module(module, cross_entropy, batches, OptimizerConfig(1e-3, N_EPOCHS))
    elif method == "Bare torch":
        optimizer = torch.optim.Adam(module.parameters(), 1e-3, fused=True)
        inputs = torch.from_numpy(X)
        labels = torch.from_numpy(y)
        for _ in range(N_EPOCHS):
            for rows in torch.randperm(len(X)).split(BATCH_SIZE):
                optimizer.zero_grad()
                cross_entropy(module(inputs[rows]), labels[rows]).backward()
                optimizer.step()
    else:
        from skorch import NeuralNetClassifier

        NeuralNetClassifier(
            module,
            criterion=torch.nn.CrossEntropyLoss,
            optimizer=torch.optim.Adam,
            lr=1e-3,
            max_epochs=N_EPOCHS,
            batch_size=BATCH_SIZE,
            iterator_train__shuffle=True,
            train_split=None,
            verbose=0,
        ).fit(X, y)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the microseconds per step of the best repeat, set-up included."""
    import torch

    from skdigest.nn import dense_stack

    X = np.random.default_rng(seed).normal(size=(N_ROWS, N_FEATURES)).astype(np.float32)
    y = (X[:, 0] * X[:, 1] > 0).astype(np.int64)
    sizes = (N_FEATURES, WIDTHS[dataset], WIDTHS[dataset], 2)
    seconds: Metrics = {}
    for repeat in range(N_REPEATS):
        module = dense_stack(sizes, torch.nn.ReLU, torch.Generator().manual_seed(seed))
        with measure_cpu_time(seconds, str(repeat)):
            train_epochs(method, module, X, y)
    return {"step": 1e6 * min(seconds.values()) / (N_EPOCHS * N_ROWS / BATCH_SIZE)}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the time of a step, and the engine's ratio to each peer."""
    table = pivot_metric(results, "step")
    table["Engine / bare"] = table["Engine"] / table["Bare torch"]
    table["Engine / skorch"] = table["Engine"] / table["skorch"]
    return format_table(table, "CPU µs per step")


SUITE = Suite(
    name="training",
    methods=("Engine", "Bare torch", "skorch"),
    datasets=tuple(WIDTHS),
    trial=run_trial,
    report=format_report,
    n_seeds=1,  # a trial has its own repeats
)
