"""PyPOTS' SAITS and BRITS on a long table, trained for a fixed CPU time."""

import signal
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from pypots.imputation import BRITS, SAITS

CPU_SECONDS = 300
MAX_STEPS = 96


def fit_imputer(
    method: str, train: pd.DataFrame
) -> Callable[[pd.DataFrame], np.ndarray]:
    """Keep the epoch that is best on a tenth of the series; return a fill function."""
    n_steps = min(int(train.groupby("id").size().max()), MAX_STEPS)

    def pad_windows(
        table: pd.DataFrame,
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        step = table.groupby("id").cumcount().to_numpy() % n_steps
        window = np.cumsum(step == 0) - 1
        padded = np.full((window[-1] + 1, n_steps, table.shape[1]), np.nan, np.float32)
        padded[window, step] = table.to_numpy()
        return padded, (window, step)

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    series = rng.permutation(pad_windows(train)[0])
    truth, series = np.split(series, [len(series) // 10])
    masked = np.where(rng.random(truth.shape) < 0.1, np.nan, truth)
    options = {"epochs": 10**6, "device": "cpu", "verbose": False}
    if method == "SAITS":
        sizes = {"n_layers": 2, "d_model": 128, "n_heads": 4, "d_k": 32, "d_v": 32}
        model = SAITS(*series.shape[1:], d_ffn=128, dropout=0.1, **sizes, **options)
    else:
        model = BRITS(*series.shape[1:], rnn_hidden_size=128, **options)
    # PyPOTS takes an interrupt as the signal to stop and restore its best epoch.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    model.fit({"X": series}, {"X": masked, "X_ori": truth})

    def fill_table(table: pd.DataFrame) -> np.ndarray:
        padded, cells = pad_windows(table)
        return model.impute({"X": padded})[cells]

    return fill_table
