"""Everything with ``n_jobs`` gives the serial result on each joblib backend."""

import os
from functools import cache

import joblib
import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading

import skdigest
from skdigest._base.parallel import run_jobs
from tests.estimators import make_tiny_estimator

X = np.random.default_rng(0).normal(size=(300, 20))
Y = (X[:, 0] > 0).astype(int)


def compute_label_quality(n_jobs):
    model = make_tiny_estimator("PredictionDepth", n_jobs=n_jobs)
    return model.fit(X, Y).label_quality_


def compute_saliency_similarity(n_jobs):
    network = skdigest.NeuralClassifier(4, max_iter=1, random_state=0).fit(X, Y)
    return skdigest.saliency_sanity_check(
        network, X, Y, n_repeats=1, n_jobs=n_jobs, random_state=0
    ).similarity


def predict_labeled_rows(n_jobs):
    y = np.where(np.arange(len(Y)) % 2, Y, -1)
    return skdigest.labeled_cross_val_predict(
        LabelSpreading(gamma=1), X, y, cv=2, method="predict_proba", n_jobs=n_jobs
    )


def compute_noise_p_value(n_jobs):
    models = {str(C): LogisticRegression(C=C) for C in (0.01, 1)}
    return skdigest.noise_test(models, X, Y, n_jobs=n_jobs).p_value


@cache
def compute_serial_result(function):
    return function(None)


@pytest.mark.parametrize(
    "backend",
    [
        "sequential",
        "threading",
        "multiprocessing",
        "loky",
    ],
)
@pytest.mark.parametrize(
    "function",
    [
        compute_label_quality,
        compute_saliency_similarity,
        predict_labeled_rows,
        compute_noise_p_value,
    ],
)
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.slow
def test_backend_gives_the_serial_result(function, backend):
    expected = compute_serial_result(function)
    with joblib.parallel_config(backend):
        assert_allclose(function(2), expected, atol=1e-6)


def get_worker_state():
    torch.ones(10**6).exp()  # large enough to use the thread pool
    return os.getpid(), torch.get_num_threads(), sklearn.get_config()["working_memory"]


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_only_forked_workers_are_limited_to_one_torch_thread():
    jobs = [joblib.delayed(get_worker_state)()] * 2
    previous_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with (
            joblib.parallel_config("multiprocessing"),
            sklearn.config_context(working_memory=7),
        ):
            assert set(run_jobs(jobs, 1)) == {(os.getpid(), 2, 7)}
            assert {state[1:] for state in run_jobs(jobs, 2)} == {(1, 7)}
    finally:
        torch.set_num_threads(previous_count)


def test_results_arrive_before_later_jobs_run():
    """Progress bars depend on this."""
    started = []
    results = run_jobs((joblib.delayed(started.append)(i) for i in range(3)), None)
    next(results)
    assert started == [0]
