"""Runs benchmark jobs in processes of their own: all prepare at once, then each is timed alone."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Protocol

import torch
from harness import Row

_MEASURE_SECONDS = 180


class Job(Protocol):
    def key(self) -> Row:
        """The columns that name the job in its rows."""

    def prepare(self) -> None:
        """Compiles, while other jobs do too."""

    def measure(self) -> Iterator[Row]:
        """Times, with the machine to itself."""


def failure(error: BaseException) -> Row:
    traceback.print_exception(error)
    return {"failed": f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]}


def _serve(job: Job, pipe: Connection) -> None:
    # A group of its own lets the parent stop the compilers that this process starts.
    os.setpgid(0, 0)
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True

    try:
        with torch.no_grad():
            job.prepare()
            pipe.send(None)
            pipe.recv()
            for row in job.measure():
                pipe.send(row)
    except Exception as error:  # One job's failure must not cost the others their results.
        pipe.send(failure(error))
    pipe.send(None)
    # Giving up a CUDA context takes a while, and would disturb the next job's timing.
    with contextlib.suppress(EOFError):
        pipe.recv()


class _Worker:
    def __init__(self, job: Job, report: Callable[..., None]) -> None:
        self.job = job
        self.report = report
        self.failed = False
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(job, far_end))
        self.process.start()
        far_end.close()

    def finish_phase(self, deadline: float) -> None:
        """Reports rows until the job ends its phase."""
        try:
            while self.pipe.poll(max(0.0, deadline - time.monotonic())):
                if (row := self.pipe.recv()) is None:
                    return
                self.failed |= "failed" in row
                self.report(**(self.job.key() | row))
            cause = "ran out of time"
        except (EOFError, ConnectionError):
            self.process.join(5)
            cause = f"its process ended with status {self.process.exitcode}"
        self.failed = True
        self.report(**self.job.key(), failed=cause)
        self.stop()

    def stop(self) -> None:
        if self.pipe.closed:
            return
        self.pipe.close()
        if self.process.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()


def run_jobs(
    jobs: Sequence[Job],
    report: Callable[..., None],
    prepare_seconds: float,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Calls `report(**row)` for each result. A job that fails gives a row with a "failed" key.

    `meanwhile` runs while the jobs' processes start up.
    """
    start = time.monotonic()
    workers = [_Worker(job, report) for job in jobs]
    try:
        meanwhile()
        for worker in workers:
            worker.finish_phase(start + prepare_seconds)
        print(f"prepared {len(jobs)} jobs in {time.monotonic() - start:.0f} s", file=sys.stderr)
        for worker in workers:
            if not worker.failed:
                with contextlib.suppress(ConnectionError):  # finish_phase() says how it ended.
                    worker.pipe.send("measure")
                worker.finish_phase(time.monotonic() + _MEASURE_SECONDS)
        print(f"done after {time.monotonic() - start:.0f} s", file=sys.stderr)
    finally:
        for worker in workers:
            worker.stop()
