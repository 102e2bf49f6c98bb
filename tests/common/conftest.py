import pytest

from tests.estimators import TINY_WARNINGS


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings(*TINY_WARNINGS))
