import dask
import pytest


@pytest.fixture(autouse=True, scope="module")
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield
