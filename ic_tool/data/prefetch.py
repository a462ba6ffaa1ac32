"""Decoding batches while the network works on earlier ones."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from ic_tool.core.preprocessing import Inputs
from ic_tool.data.source import Positions


def prefetched(read: Callable[[Positions], Inputs], pieces: Sequence[Positions], workers: int) -> Iterator[Inputs]:
    if workers <= 0 or len(pieces) < 2:
        yield from map(read, pieces)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="ictool-decode")
    pending: deque[Future[Inputs]] = deque()
    try:
        for piece in pieces:
            pending.append(pool.submit(read, piece))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
