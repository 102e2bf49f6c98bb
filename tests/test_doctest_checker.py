import doctest

import pytest

from tests.doctest_checker import APPROX, ApproxOutputChecker


def is_accepted(expected, actual, flags):
    return ApproxOutputChecker().check_output(f"{expected}\n", f"{actual}\n", flags)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ("AUC 0.81", "AUC 0.79"),
        ("0.11", "0.12"),
        ("222.2 ± 50.4", "218.0 ± 51.1"),
        ("0.97 0.98", "0.98 0.98"),
    ],
)
def test_small_difference_is_accepted_only_with_approx(expected, actual):
    assert is_accepted(expected, actual, APPROX)
    assert not is_accepted(expected, actual, 0)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ("0.81", "0.72"),
        ("0.81", "0.78"),
        ("0.98", "0.88"),
        ("1.0", "0.8"),
        ("0.1", "-0.1"),
        ("0.97 0.98", "0.98 0.97"),
        ("AUC 0.81", "F1 0.81"),
        ("100 rows: 0.81", "101 rows: 0.81"),
        ("0.81", "nan"),
        ("0.81 ...", "0.81 0.5"),
    ],
)
def test_approx_rejects_large_differences_and_reversed_rankings(expected, actual):
    assert not is_accepted(expected, actual, APPROX | doctest.ELLIPSIS)


def test_doctests_use_approx_checker():
    assert doctest.OutputChecker is ApproxOutputChecker
