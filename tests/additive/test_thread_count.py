import pytest

from skdigest.additive._fit import bags


@pytest.mark.parametrize(
    ("n_jobs", "numba_threads", "cpu_quota", "expected"),
    [(None, 64, 2, 2), (None, 3, 64, 3), (4, 64, 2, 4)],
)
def test_default_thread_count_respects_the_cpu_quota(
    monkeypatch, n_jobs, numba_threads, cpu_quota, expected
):
    monkeypatch.setattr(bags.config, "NUMBA_NUM_THREADS", numba_threads)
    monkeypatch.setattr(bags, "cpu_count", lambda: cpu_quota)
    assert bags.count_threads(n_jobs, n_rows=10**7) == expected
