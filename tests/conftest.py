import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=int(os.environ.get("EXAMPLES", "5000")), derandomize=False
)
settings.load_profile("long" if "EXAMPLES" in os.environ else "quick")
sys.setrecursionlimit(20_000)
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The workers of pytest-xdist share it, which also tries concurrent writers."""
    base = tmp_path_factory.getbasetemp()
    os.environ["DISPATCHLENS_CACHE_DIR"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


def pytest_collection_finish():
    """Keeps all that the test modules import, PyTorch among it, from slowing every later collection of garbage."""
    gc.collect()
    gc.freeze()
