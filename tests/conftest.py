import os
from pathlib import Path

import pytest
from hypothesis import settings

import workbench as wb

# Test workers and notebook kernels share compiled programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _restore_limits():
    earlier = wb.set_limits()
    yield
    wb.set_limits(**earlier)
