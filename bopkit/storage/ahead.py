"""Working out the next few results in threads while the caller uses the last one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_ahead(
    pool: ThreadPoolExecutor, function: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
) -> Iterator[Result]:
    """Work like `map`, so many results `ahead`. If the tasks end in an error, the results before it still come."""
    running: deque[Future[Result]] = deque()
    upcoming = iter(tasks)
    while True:
        try:
            running.append(pool.submit(function, next(upcoming)))
        except Exception as end:
            yield from (future.result() for future in running)
            if isinstance(end, StopIteration):
                return
            raise
        if len(running) > ahead:
            yield running.popleft().result()
