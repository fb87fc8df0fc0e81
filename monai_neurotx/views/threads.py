"""Computing several scans' features at once."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
T = TypeVar("T")
MOST_THREADS = 8  # more would wait for the reading of scans, and each holds a scan's matrices


def for_each(function: Callable[[Item], T], items: Iterable[Item]) -> Generator[T, None, None]:
    """`map` without gradients, with a scan to each of torch's threads: one scan cannot keep several busy.

    `items` is read in the calling thread, and only a little ahead.
    """
    threads = torch.get_num_threads()
    work = torch.no_grad()(function)
    if threads == 1:
        yield from map(work, items)
        return
    workers = min(threads, MOST_THREADS)
    started: deque[Future[T]] = deque()
    try:
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,)) as pool,
        ):
            for item in items:
                started.append(pool.submit(work, item))
                if len(started) > 2 * workers:
                    yield started.popleft().result()
            yield from (future.result() for future in started)
    finally:
        torch.set_num_threads(threads)  # the workers' setting is also what any later thread would start with
