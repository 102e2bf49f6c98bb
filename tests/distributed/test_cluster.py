"""Fits, searches and scoring on a real cluster of processes."""

import os
import resource
import signal
from contextlib import nullcontext

import dask
import dask.dataframe as dd
import joblib
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, KFold

from skdigest import GA2MRegressor, MahalanobisOODDetector
from skdigest.distributed import fit_partitions, predict_partitions
from tests.distributed.frames import make_table
from tests.estimators import make_small_data, make_tiny_estimator


@pytest.fixture(scope="module")
def client(synchronous_scheduler):  # a client replaces the scheduler set before it
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # The scheduler has an HTTP server in any case, and its default port may be in use.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def compute_search_scores(name, scoring=None, on_cluster=True):
    """Run the grid search of docs/distributed.md, and return its mean test scores."""
    X, y = make_small_data(make_tiny_estimator(name), 3000)
    folds = [(train.tolist(), test.tolist()) for train, test in KFold(3).split(X)]
    search = GridSearchCV(
        make_tiny_estimator(name),
        {"learning_rate": [0.01, 0.03, 0.1]},
        scoring=scoring,
        cv=folds,
        error_score="raise",
    )
    with (
        joblib.parallel_config("dask", scatter=[X, y]) if on_cluster else nullcontext()
    ):
        return search.fit(X, y).cv_results_["mean_test_score"]


@pytest.mark.parametrize("name", ["GA2MClassifier", "NeuralRegressor"])
@pytest.mark.slow
def test_cluster_search_equals_serial_search(client, name):
    assert_allclose(
        compute_search_scores(name),
        compute_search_scores(name, on_cluster=False),
        rtol=1e-6,
    )


@pytest.mark.slow
def test_search_recovers_from_worker_crash(client, tmp_path):
    def score_or_exit_once(model, X, y):
        try:
            (tmp_path / "crashed").touch(exist_ok=False)
        except FileExistsError:
            return model.score(X, y)
        os._exit(1)

    actual = compute_search_scores("GA2MClassifier", score_or_exit_once)
    assert (tmp_path / "crashed").exists()
    assert_allclose(
        actual, compute_search_scores("GA2MClassifier", on_cluster=False), rtol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "fatal_pass"),
    [(GA2MRegressor(random_state=0), 4), (MahalanobisOODDetector(random_state=0), 3)],
)
def test_fit_is_identical_after_worker_crash(client, tmp_path, estimator, fatal_pass):
    X, scores = make_table(20_000)
    frame = dd.from_pandas(X.assign(y=scores.round()), npartitions=5)
    log = tmp_path / "reads.log"

    def kill_worker_once(partition, partition_info=None):
        if partition_info["number"] == 2:
            with log.open("a") as file:
                file.write(".")
            if log.stat().st_size == fatal_pass:
                os._exit(1)
        return partition

    client.wait_for_workers(2)
    crashing_frame = frame.map_partitions(kill_worker_once, meta=frame._meta)
    actual = fit_partitions(estimator, crashing_frame, "y", sample_size=2000)
    assert log.stat().st_size > fatal_pass
    with dask.config.set(scheduler="synchronous"):
        expected = fit_partitions(estimator, frame, "y", sample_size=2000)
    # Compare the checksums of the fitted attributes. joblib.hash is unsuitable, as it
    # differs even between a model and its unpickled copy.
    assert actual.__getstate__()["contents"] == expected.__getstate__()["contents"]


@pytest.mark.slow
def test_scoring_memory_does_not_grow_with_partition_count(client, tmp_path):
    X, y = make_small_data(make_tiny_estimator("GA2MRegressor"), 200_000)
    frame = pd.DataFrame(X).add_prefix("x")
    model = make_tiny_estimator("GA2MRegressor").fit(frame[:500], y[:500])
    frame.to_parquet(tmp_path / "part.parquet")

    def measure_peak_memory(n_partitions):
        table = dd.read_parquet([tmp_path / "part.parquet"] * n_partitions)
        scored = predict_partitions(model, table)
        assert scored.mean().compute() == pytest.approx(model.predict(frame).mean())
        return max(
            client.run(
                lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            ).values()
        )

    client.wait_for_workers(2)
    small_table_peak = measure_peak_memory(8)
    large_table_peak = measure_peak_memory(80)
    # Each worker reads 290 MB more, against a baseline of a few hundred MB.
    assert large_table_peak < 1.2 * small_table_peak


@pytest.fixture
def timeout():
    """Fail a test after two minutes, as joblib waits forever for a lost task."""
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("timeout"))
    signal.alarm(120)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.slow
@pytest.mark.usefixtures("timeout")
def test_prediction_depth_on_a_cluster_equals_the_serial_fit(client):
    model = make_tiny_estimator("PredictionDepth")
    X, y = make_small_data(model)
    expected = model.fit(X, y).label_quality_
    with joblib.parallel_config("dask"):
        model.set_params(n_jobs=2).fit(X, y)
    assert_allclose(model.label_quality_, expected, atol=1e-6)
