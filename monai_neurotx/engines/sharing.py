"""Work that the first process leads, and of which the others take a part instead of waiting."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ignite import distributed as idist

from monai_neurotx.engines.distributed import gather, on_main, shard
from monai_neurotx.utils.errors import InputError
from monai_neurotx.utils.workers import SHARING, Task

T = TypeVar("T")


class _Request(NamedTuple):
    task: Task
    items: list[Any]

    def fulfil(self) -> list[Any]:
        """Every process's results. A process that meets bad input must still come to the gathering."""
        try:
            results = self.task(shard(self.items))
        except InputError as error:
            results = [error]
        return gather(results)


def _share(task: Task, items: list[Any]) -> list[Any]:
    results = on_main(lambda: _Request(task, items)).fulfil()
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results


def together(work: Callable[[], T]) -> T:
    """`on_main`, except that all processes do whatever `work` gives to `utils.workers.spread`."""
    if idist.get_world_size() == 1:
        return work()

    def lead() -> T:
        token = SHARING.set(_share)
        try:
            return work()
        finally:
            SHARING.reset(token)

    # The first process passes here once. The others get each of its requests, and then its result.
    while True:
        outcome = on_main(lead)
        if not isinstance(outcome, _Request):
            return outcome
        outcome.fulfil()
