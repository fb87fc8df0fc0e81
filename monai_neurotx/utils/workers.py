"""Doing the same for many scans: in worker processes, and in the other processes of a distributed job."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import psutil
from joblib.externals import loky

from monai_neurotx.utils.errors import InputError

T = TypeVar("T")
Task = Callable[[list[Any]], list[Any]]
# A worker holds a GiB or more, so a large machine does not get one for each core unless asked.
MOST_DEFAULT_WORKERS = 8
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"),
    "1",
)
SHARING: ContextVar[Callable[[Task, list[Any]], list[Any]] | None] = ContextVar("sharing", default=None)


def spread(task: Task, items: list[Any]) -> list[Any]:
    """`task(items)` in any order. Under `engines.sharing.together`, each process takes some items."""
    share = SHARING.get()
    return share(task, items) if share and len(items) > 1 else task(items)


def default_workers() -> int:
    """One for each usable core, up to 8, divided among torchrun's processes on this machine."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return max(1, min(loky.cpu_count(), MOST_DEFAULT_WORKERS) // processes)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, which would wait for work for ever."""

    def watch() -> None:
        _outlive(parent)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _outlive(pid: int, interval: float = 0.5) -> None:
    """Return when the process has ended. On Windows, `os.getppid` would go on naming it."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(interval)


def in_workers(work: Callable[[Any], T], items: Sequence[Any], workers: int) -> Iterator[T]:
    """Yield each item's result as it finishes. With one worker or one item, this process does the work."""
    workers = min(workers, len(items))
    if workers <= 1:
        yield from map(work, items)
        return
    # Unlike multiprocessing, loky neither forks a threaded process nor runs the user's script again.
    pool = loky.ProcessPoolExecutor(workers, env=ONE_THREAD, initializer=_end_with, initargs=(os.getpid(),))
    try:
        for job in as_completed([pool.submit(work, item) for item in items]):
            yield job.result()
        pool.shutdown()  # Only an error or Ctrl-C kills workers, which leaks their locks.
    except BrokenExecutor as error:
        raise InputError(
            f"One of {workers} preprocessing workers was killed, most likely for lack of memory. "
            f"Run again with fewer workers, such as --workers {workers // 2}: the finished scans are kept."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
