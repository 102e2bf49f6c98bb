"""Run each method on the same data, seeds and threads."""

import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import pandas as pd

from benchmarks.harness.measure import Metrics, get_peak_megabytes

STORE = Path(__file__).parents[1] / "stored"
N_SEEDS = 3

Run = tuple[str, int]


@dataclass(frozen=True)
class Suite:
    """One comparison.

    ``trial(method, dataset, seed)`` measures one run. ``warm_up(method)`` pays for
    imports and compilation first. ``stored`` maps a slow peer to its distribution,
    whose version keys the results that are kept for reuse, under the name of the suite
    or else ``stored_as``. ``n_seeds`` may be a function of method and data set, for
    runs that are slow or impossible. ``memory_by_dataset`` starts a process for each
    data set, not one for all. ``n_processes`` methods run side by side.
    """

    name: str
    methods: Sequence[str]
    datasets: Sequence[str]
    trial: Callable[[str, str, int], Metrics]
    report: Callable[[pd.DataFrame], str]
    warm_up: Callable[[str], object] | None = None
    n_seeds: int | Callable[[str, str], int] = N_SEEDS
    memory_by_dataset: bool = False
    n_processes: int = 1
    stored: Mapping[str, str] = field(default_factory=dict)
    stored_as: str | None = None

    def run(self, quick: bool) -> pd.DataFrame:
        """Return one row per run; ``quick`` keeps one data set and one seed."""
        with ThreadPoolExecutor(self.n_processes) as pool:
            parts = pool.map(
                lambda method: self._run_method(method, quick), self.methods
            )
            return pd.DataFrame([row for part in parts for row in part])

    def _run_method(self, method: str, quick: bool) -> list[dict[str, object]]:
        runs = [
            (dataset, seed)
            for dataset in self.datasets[: 1 if quick else None]
            for seed in range(
                self.n_seeds(method, dataset)
                if callable(self.n_seeds)
                else self.n_seeds
            )
            if not (quick and seed)
        ]
        return [
            {"method": method, "dataset": dataset, "seed": seed, **metrics}
            for (dataset, seed), metrics in zip(
                runs, self._get_results(method, runs), strict=True
            )
        ]

    def _get_results(self, method: str, runs: list[Run]) -> list[Metrics]:
        """Measure a method, or reuse what is stored for its installed version."""
        if method not in self.stored:
            parts = groupby(runs, lambda run: run[0] if self.memory_by_dataset else "")
            return [
                metrics
                for _, part in parts
                for metrics in self._run_in_new_process(method, list(part))
            ]
        package = self.stored[method]
        path = (
            STORE / f"{self.stored_as or self.name}-{package}-{version(package)}.json"
        )
        stored_results = json.loads(path.read_text()) if path.exists() else {}
        keys = [f"{method}/{dataset}/{seed}" for dataset, seed in runs]
        for key, run in zip(keys, runs, strict=True):
            if key not in stored_results:
                (stored_results[key],) = self._run_in_new_process(method, [run])
                path.write_text(
                    json.dumps(stored_results, indent=1, sort_keys=True) + "\n"
                )
        return [stored_results[key] for key in keys]

    def _run_in_new_process(self, method: str, runs: list[Run]) -> list[Metrics]:
        # A new process has its own memory peak and reads the thread limit afresh.
        for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
            os.environ[f"{library}_NUM_THREADS"] = "1"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(self._measure_runs, method, runs).result()

    def _measure_runs(self, method: str, runs: list[Run]) -> list[Metrics]:
        if self.warm_up is not None:
            self.warm_up(method)
        results = []
        for dataset, seed in runs:
            print(f"{self.name}: {method}, {dataset}, seed {seed}", file=sys.stderr)
            results.append(
                self.trial(method, dataset, seed) | {"peak_mb": get_peak_megabytes()}
            )
        return results
