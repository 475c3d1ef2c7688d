"""The tuning cache, seen from separate processes. The CPU keeps nothing in it."""

import os
import resource
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from agreement import assert_agrees
from toys import assert_one_line, classifier, each_alone, noise


class Job:
    def __init__(self, cli, folder, device, effort):
        self.flags = ["--device", device, "--effort", effort, "--verbose"]
        self.cli, self.folder, self.device = cli, folder, device
        self.model, self.cache = classifier(folder), folder / "cache"
        self.x = noise(2, 3, 8, 8)
        np.save(folder / "x.npy", self.x)

    def arguments(self, out="out", model=None):
        flags = [*self.flags, "--cache-dir", self.cache, "-o", self.folder / out]
        return ["run", model or self.model, self.folder / "x.npy", *flags]

    def start(self, out):
        return subprocess.Popen([self.cli.path, *self.arguments(out)], stdout=subprocess.DEVNULL)

    def check(self, out="out"):
        assert_agrees(np.load(self.folder / out / "y.npy"), each_alone(self.model, self.x), "fp16")
        (self.folder / out / "y.npy").unlink()

    def run(self, *flags, model=None, **options):
        result = self.cli(*self.arguments(model=model), *flags, **options)
        assert result.returncode == 0, result.stderr
        self.check()
        return result.stderr

    def entries(self):
        return [path for path in self.cache.rglob("*") if path.is_file() and not path.suffix]


@pytest.fixture
def job(cli, tmp_path, device):
    return Job(cli, tmp_path, device, "quick")


@pytest.fixture
def gpu_job(cli, tmp_path, cuda, pytestconfig):
    # Timing candidates takes the emulator minutes.
    return Job(cli, tmp_path, cuda, "quick" if pytestconfig.getoption("--emulate") else "normal")


@pytest.mark.emulated
def test_the_first_use_builds_and_the_next_loads(gpu_job):
    assert_one_line(gpu_job.cli(*gpu_job.arguments(), "--frozen"), "frozen")
    assert "building" in gpu_job.run()
    assert ": building" not in gpu_job.run("--frozen")
    assert_one_line(gpu_job.cli(*gpu_job.arguments(), "--frozen", "--precision", "fp32"), "frozen")


@pytest.mark.emulated
def test_an_engine_file_needs_no_cache(gpu_job):
    file = gpu_job.folder / "model.foveal"
    flags = [*gpu_job.flags, "--cache-dir", gpu_job.folder / "other", "--max-batch", 2]
    # The second build finds all that it needs in the cache, and must still write it all.
    for _ in range(2):
        assert gpu_job.cli("build", gpu_job.model, "-o", file, *flags).returncode == 0
    gpu_job.run("--frozen", model=file)
    assert gpu_job.entries() == []

    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert "damaged" in gpu_job.run(model=file)


@pytest.mark.emulated
def test_a_build_serves_the_whole_profile(gpu_job):
    classifier(gpu_job.folder, size="H,W")
    file = gpu_job.folder / "model.foveal"
    profile = ["--opt-shapes", "1x3x12x12", "--max-shapes", "2x3x16x16"]
    flags = [*gpu_job.flags, "--cache-dir", gpu_job.folder / "other", *profile]
    assert gpu_job.cli("build", gpu_job.model, "-o", file, *flags).returncode == 0
    gpu_job.run("--frozen", model=file)


def test_a_changed_weight_changes_the_result(job):
    job.run()
    before = job.model.stat()
    classifier(job.folder, scale=-2)
    os.utime(job.model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert job.model.stat().st_size == before.st_size
    job.run()


@pytest.mark.emulated
def test_damaged_entries_are_rebuilt(job):
    job.run()
    for damage in (
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:-1] + bytes([b[-1] ^ 1]),
    ):
        for entry in job.entries():
            entry.write_bytes(damage(entry.read_bytes()))
        job.run()
        job.run("--frozen")


def test_two_builders_at_once(job):
    builders = {out: job.start(out) for out in ("a", "b")}
    for out, builder in builders.items():
        assert builder.wait(300) == 0
        job.check(out)
    job.run("--frozen")


def test_a_killed_build_blocks_nothing(job):
    builder = job.start("killed")
    while builder.poll() is None and not job.entries():
        time.sleep(0.002)
    builder.kill()
    builder.wait()
    assert "waiting" not in job.run()


def test_a_cache_that_cannot_be_written_is_done_without(job):
    # Unlike missing permissions, a file in the folder's place also stops root.
    job.cache.write_text("not a folder")
    assert job.run().count("without the cache") == (job.device == "cuda")


def test_a_full_cache_folder_is_done_without(job, pytestconfig):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    if pytestconfig.getoption("--emulate"):
        pytest.skip("the emulator compiles through files")
    job.run(preexec_fn=no_room)
    assert list(job.cache.rglob("*.tmp")) == []


@pytest.mark.emulated
def test_changed_external_data_meets_no_stale_result(job):
    models = set()
    for scale in (1, -3):
        (job.folder / "w.data").unlink(missing_ok=True)
        model = onnx.load(classifier(job.folder, scale=scale))
        onnx.save(
            model, job.model, save_as_external_data=True, location="w.data", size_threshold=100
        )
        models.add(job.model.read_bytes())
        job.run()
    assert len(models) == 1
