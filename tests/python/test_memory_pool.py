"""Querying, trimming and capping GPU memory, with the pool and without it."""

import numpy as np
import pytest
from toys import open_engine, write_model

import foveal

MODELS = {
    "fixed": "(float[1,N] x) => (float[1,N] y) { y = Relu(x) }",
    "data_dependent": """(float[1,N] x) => (float[M] y) <float zero = {0}, int64[1] flat = {-1}> {
        over = Greater(x, zero)  keep = Reshape(over, flat)  y = Compress(x, keep) }""",
}
# Several of the 32 MiB pieces that the driver's pools grow by.
LARGE = 128 << 20


@pytest.fixture(params=[True, False], ids=["pool", "no_pool"])
def pool(request):
    if request.config.getoption("--emulate"):
        pytest.skip("too large for the emulator")
    return request.param


def check_run(engine, kind, size):
    x = np.random.default_rng(0).random((1, size // 4), "f") - 0.5
    want = np.maximum(x, 0) if kind == "fixed" else x[x > 0]
    np.testing.assert_array_equal(engine.run({"x": x})["y"], want)


@pytest.mark.parametrize("kind", MODELS)
def test_trimming_returns_what_a_large_run_held(tmp_path, cuda, pool, kind):
    engine = open_engine(write_model(tmp_path, MODELS[kind]), cuda, memory_pool=pool, strict=True)
    check_run(engine, kind, LARGE)
    held = engine.memory_usage()
    assert held.peak_bytes > LARGE
    assert held.reserved_bytes > LARGE if pool else held.reserved_bytes == held.used_bytes
    engine.trim_memory()
    assert engine.memory_usage().reserved_bytes <= LARGE / 4
    check_run(engine, kind, LARGE)


@pytest.mark.parametrize("kind", MODELS)
def test_the_cap_fails_only_the_run_that_passes_it(tmp_path, cuda, pool, kind):
    options = {"memory_pool": pool, "memory_limit": LARGE // 2, "strict": True}
    engine = open_engine(write_model(tmp_path, MODELS[kind]), cuda, **options)
    with pytest.raises(foveal.DeviceError, match=r"a limit of 64\.0 MiB"):
        check_run(engine, kind, LARGE)
    check_run(engine, kind, 1 << 20)
    assert engine.memory_usage().peak_bytes <= LARGE / 2


@pytest.mark.parametrize("kind", MODELS)
def test_only_a_pool_reserves_more_than_is_used(tmp_path, cuda, pool, kind):
    engine = open_engine(write_model(tmp_path, MODELS[kind]), cuda, memory_pool=pool, strict=True)
    check_run(engine, kind, 4096)
    usage = engine.memory_usage()
    assert (usage.reserved_bytes > usage.used_bytes) == pool
