"""Settings for every test and doctest, made before JAX starts."""

import os
import tempfile

import jaxlib.version

# Tests never touch the user's caches.
_cache = tempfile.TemporaryDirectory()
os.environ.update(
    JAX_COMPILATION_CACHE_DIR=f"{_cache.name}/compiled",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1",
    JAX_NUMPY_RANK_PROMOTION="raise",
    KERNMETA_DATA=f"{_cache.name}/data",
    NO_GCE_CHECK="true",
    # The tests' programs are tiny, so compiling them is what takes the time.
    XLA_FLAGS=f"--xla_backend_optimization_level=0 {os.environ.get('XLA_FLAGS', '')}",
)
if jaxlib.version.__version_info__ < (0, 11):  # Its older code generator takes half as long.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"


def pytest_unconfigure():
    _cache.cleanup()


def pytest_collection_modifyitems(items):
    """The longest test goes first, or one worker would end by waiting for it."""
    items.sort(key=lambda item: item.path.name != "test_devices.py")
