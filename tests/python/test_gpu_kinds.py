"""GPUs that differ from the one at hand, played by the emulator."""

import numpy as np
import pytest
from toys import assert_one_line, noise, write_model

pytestmark = pytest.mark.emulated


@pytest.fixture
def run_on(cli, cuda, tmp_path, request):
    """Runs a model with a TopK on a device that the keywords describe, such as SM=90."""
    if not request.config.getoption("--emulate"):
        pytest.skip("only the emulator can play another GPU")
    # The scores fill whole pages, so the emulator's guard page lies right before them.
    text = """(float[1,2048] x) => (float[1,300] y) {
        best, places = TopK(x, count)
        y = Neg(best)
    }"""
    model = write_model(tmp_path, text, count=[300])
    np.save(tmp_path / "x.npy", noise(1, 2048))

    def run(*flags, **device):
        settings = {f"FOVEAL_EMULATOR_{name}": value for name, value in device.items()}
        inputs = [f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "out"]
        result = cli("run", model, *inputs, "--precision", "fp32", *flags, env=settings)
        if result.returncode == 0:
            wanted = np.sort(-noise(1, 2048))[:, :300]
            np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), wanted)
        return result

    return run


def test_timing_for_hopper_runs_no_kernel_on_made_up_indices(run_on):
    result = run_on("--device", "cuda", "--disable", "hopper", SM=90)
    assert result.returncode == 0, result.stderr


def test_a_gpu_without_memory_pools_works(run_on):
    result = run_on("--device", "cuda", POOLS=0)
    assert result.returncode == 0, result.stderr


def test_a_gpu_newer_than_nvrtc_runs_the_code_of_its_generation(run_on):
    result = run_on("--device", "cuda", SM=107)
    assert result.returncode == 0, result.stderr


def test_a_generation_that_nvrtc_does_not_know_is_named_at_once(cli, run_on):
    reason = "cannot compile for compute capability 15.0"
    assert_one_line(run_on("--device", "cuda", SM=150), reason)
    automatic = run_on("--device", "auto", SM=150)
    assert automatic.returncode == 0 and "running on the CPU" in automatic.stderr
    assert reason in cli("doctor", env={"FOVEAL_EMULATOR_SM": 150}).stdout
