"""Settings for the tests, and for the examples in docstrings and docs, which run as tests too."""

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _scratch_directory(tmp_path, monkeypatch):
    """Nothing is written into the checkout, and no regrown twin of the user's is found."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DYCKINTERP_REGROWN", raising=False)
