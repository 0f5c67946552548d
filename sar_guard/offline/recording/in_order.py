"""Works on several rows at a time, and keeps their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Row = TypeVar("Row")
Result = TypeVar("Result")


def in_order(work: Callable[[Row], Result], rows: Iterable[Row], concurrency: int) -> Iterator[Result]:
    """Few are begun ahead, so that a kill wastes little."""
    pool = ThreadPoolExecutor(concurrency)
    begun: deque[Future[Result]] = deque()
    try:
        for row in rows:
            begun.append(pool.submit(work, row))
            if len(begun) == 2 * concurrency:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
