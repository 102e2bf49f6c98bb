"""The number of threads in training and prediction, and the settings left behind."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback
from threadpoolctl import threadpool_info, threadpool_limits
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from skdigest import GeometricAnomalyDetector, NeuralClassifier
from skdigest._base.process_settings import hold_in_new_thread, use_one_blas_thread
from skdigest._training.devices import (
    MULTIPLICATIONS_PER_ELEMENT,
    count_operations,
    measure_step_cost,
)
from skdigest._training.threads import ContentionMonitor, count_step_threads
from skdigest.image import cut_views, views

N_THREADS = 3


@pytest.fixture(autouse=True)
def set_thread_count():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(N_THREADS)
    yield
    torch.set_num_threads(previous_count)


class EpochHook(Callback):
    def __init__(self, function):
        self.function = function

    def on_epoch_end(self, net, **_):
        self.function()


def get_count_in_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


def fit_with_hook(function, row_shape=(4,), **parameters):
    X = np.random.default_rng(0).normal(size=(64, *row_shape))
    model = NeuralClassifier(
        max_iter=1, callbacks=[EpochHook(function)], random_state=0, **parameters
    )
    return model.fit(X, np.arange(len(X)) % 2)


@pytest.mark.parametrize(("row_shape", "expected"), [((4,), 1), ((32, 32), N_THREADS)])
def test_training_uses_as_many_threads_as_its_work_can_fill(row_shape, expected):
    counts = []
    fit_with_hook(
        lambda: counts.append(torch.get_num_threads()), row_shape, batch_size=64
    )
    assert counts == [expected]
    assert torch.get_num_threads() == N_THREADS


@pytest.mark.parametrize(("n_rows", "expected"), [(1, 1), (1100, 2), (2048, N_THREADS)])
def test_prediction_uses_as_many_threads_as_its_rows_can_fill(n_rows, expected):
    model = fit_with_hook(lambda: None, (30,), hidden_layer_sizes=4)
    counts = []
    handle = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda *_: counts.append(torch.get_num_threads())
    )
    with handle:
        model.predict(np.zeros((n_rows, 30)))
    assert set(counts) == {expected}
    assert torch.get_num_threads() == N_THREADS


def test_overlapping_fits_do_not_change_the_count_of_other_threads():
    barrier = threading.Barrier(2, timeout=120)
    counts = []

    def record_count_of_new_thread():
        barrier.wait()
        counts.append(get_count_in_new_thread())

    def fit_and_get_count(_):
        fit_with_hook(record_count_of_new_thread)
        return torch.get_num_threads()

    with ThreadPoolExecutor(2) as pool:
        counts += list(pool.map(fit_and_get_count, range(2)))
    counts += [torch.get_num_threads(), get_count_in_new_thread()]
    assert counts == [N_THREADS] * 6


@pytest.mark.parametrize("row_shape", [(4,), (32, 32)])
def test_interrupted_fit_leaves_no_limit_and_no_thread(row_shape):
    def interrupt():
        raise KeyboardInterrupt

    threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        fit_with_hook(interrupt, row_shape, batch_size=64, verbose=False)
    assert torch.get_num_threads() == N_THREADS
    assert set(threading.enumerate()) <= threads


def get_blas_counts():
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {pool["num_threads"] for pool in pools}


@pytest.fixture
def two_blas_threads():
    """Set the count from threads that end, so that none owns a threadpoolctl limit."""
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


def test_blas_limit_applies_inside_a_limit_of_the_user():
    with threadpool_limits(2, "blas"):
        with use_one_blas_thread():
            assert get_blas_counts() == {1}
        assert get_blas_counts() == {2}


@pytest.mark.usefixtures("two_blas_threads")
def test_temporary_blas_limit_of_another_thread_is_not_restored():
    other_limit = hold_in_new_thread(lambda: threadpool_limits(1, "blas"))
    with ExitStack() as stack, other_limit:
        stack.enter_context(use_one_blas_thread())  # ends after the other limit
    assert get_blas_counts() == {2}


@pytest.mark.usefixtures("two_blas_threads")
def test_overlapping_fits_restore_the_blas_threads_after_the_last_one():
    X = np.random.default_rng(0).normal(size=(64, 4))
    second_has_started = threading.Event()
    first_has_ended = threading.Event()
    counts = []

    def fit_detector(hook):
        GeometricAnomalyDetector(max_iter=1, callbacks=[EpochHook(hook)]).fit(X)

    def wait_for_first_fit():
        second_has_started.set()
        assert first_has_ended.wait(120)
        counts.append(get_blas_counts())

    with ThreadPoolExecutor(1) as pool:
        futures = []

        def start_second_fit():
            futures.append(pool.submit(fit_detector, wait_for_first_fit))
            assert second_has_started.wait(120)

        fit_detector(start_second_fit)
        first_has_ended.set()
        futures[0].result()
        assert [*counts, get_blas_counts()] == [{1}, {2}]


def test_large_step_gets_threads_inside_a_single_threaded_fit():
    counts = []
    hook = EpochHook(lambda: counts.append(torch.get_num_threads()))
    X = np.random.default_rng(0).normal(size=(40, 20, 20))
    GeometricAnomalyDetector(max_iter=1, n_transformations=8, callbacks=[hook]).fit(X)
    assert counts == [N_THREADS]


@pytest.mark.parametrize(("core_fraction", "n_extra_teams"), [(1.0, 0), (0.5, 1)])
def test_spinning_stops_only_under_contention(
    monkeypatch, core_fraction, n_extra_teams
):
    clock = SimpleNamespace(seconds=0.0)
    clock.perf_counter = lambda: clock.seconds
    clock.thread_time = lambda: core_fraction * clock.seconds
    monkeypatch.setattr("skdigest._training.threads.time", clock)
    threads = set(threading.enumerate())
    with ExitStack() as stack:
        monitor = ContentionMonitor(stack)
        for _ in range(3):
            clock.seconds += 1
            monitor.check_contention()
        assert len(set(threading.enumerate()) - threads) == n_extra_teams
    assert set(threading.enumerate()) <= threads


def test_measured_cost_equals_closed_form():
    module = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh())
    cost = measure_step_cost(module, torch.zeros(2, 5), n_rows=100)
    assert cost.multiplications == 100 * 7 * (5 + MULTIPLICATIONS_PER_ELEMENT)


def test_cost_of_an_lstm_includes_its_matrix_products():
    cost = measure_step_cost(torch.nn.LSTM(8, 256), torch.zeros(10, 64, 8), n_rows=10)
    expected = 10 * 64 * 4 * 256 * (8 + 256)
    assert expected <= cost.multiplications < 1.5 * expected
    assert count_step_threads(cost) > 1


def test_overlapping_counts_leave_no_dispatch_mode_flag():
    second_has_entered = threading.Event()
    first_has_exited = threading.Event()

    def count_until_first_has_exited():
        with count_operations():
            second_has_entered.set()
            assert first_has_exited.wait(120)

    with ThreadPoolExecutor(1) as pool:
        with count_operations():
            future = pool.submit(count_until_first_has_exited)
            second_has_entered.wait(0.2)  # times out if the counts take turns
        first_has_exited.set()
        future.result()
    assert not is_in_torch_dispatch_mode()


def test_map_images_are_resized_on_one_thread(monkeypatch):
    counts = []

    def record_count(*arguments):
        counts.append(torch.get_num_threads())
        return torch.nn.functional.adaptive_avg_pool2d(*arguments)

    monkeypatch.setattr(views, "adaptive_avg_pool2d", record_count)
    images, _ = cut_views(np.eye(90), (0, 0, 90, 90), 2, widths=(9, 9))
    views.read_map_images(list(images))
    assert counts == [1] * 4


@pytest.mark.slow
def test_embedding_display_leaves_the_thread_count_unchanged():
    """numba starts its threads once in a process, so this needs a new one."""
    program = """
import numpy as np, torch
from skdigest import EmbeddingDisplay
X = np.random.default_rng(0).normal(size=(20, 3))
before = torch.get_num_threads()
EmbeddingDisplay.from_estimator(None, X)
assert torch.get_num_threads() == before == 1
"""
    settings = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2", "MPLBACKEND": "Agg"}
    environment = os.environ | settings | {"MKL_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
