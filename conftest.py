"""Settings for the tests, and for the examples in docstrings and docs, which run as tests too."""

import gc
import os

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# The tests run side by side, where threads that wait for a busy core cost more than the work.
threadpool_limits(1)  # for what a plugin has imported already
os.environ["OMP_NUM_THREADS"] = "1"  # for torch and scikit-learn, and for every process that a test starts

SLOWEST_FILES = (
    *("test_notebooks.py", "test_gpu_sweep.py", "test_gpu.py", "test_gpu_build.py", "test_cpu.py", "test_arm.py"),
    *("test_sweep.py", "test_findings.py", "test_changed.py", "test_programs.py", "test_engines.py"),
)


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would hand out the files with the most tests first


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no core idles at the end while one of them runs."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that torch and TransformerLens made on import


@pytest.fixture(autouse=True)
def _scratch_directory(tmp_path, monkeypatch):
    """Nothing is written into the checkout, and no regrown twin of the user's is found."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DYCKINTERP_REGROWN", raising=False)
