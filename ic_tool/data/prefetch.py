"""Decoding batches while the network works on earlier ones."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from ic_tool.core.preprocessing import Inputs, by_key
from ic_tool.data.source import Positions

_MOST_BYTES = 2**28  # of the batches that wait, but one always may


def prefetched(read: Callable[[Positions], Inputs], pieces: Sequence[Positions], workers: int) -> Iterator[Inputs]:
    if workers <= 0 or len(pieces) < 2:
        yield from map(read, pieces)
        return
    yield (first := read(pieces[0]))
    ahead = min(2 * workers, _MOST_BYTES // max(1, sum(each.nbytes for each in by_key(first).values())))
    del first
    pool = ThreadPoolExecutor(workers, thread_name_prefix="ictool-decode")
    pending: deque[Future[Inputs]] = deque()
    try:
        for piece in pieces[1:]:
            pending.append(pool.submit(read, piece))
            if len(pending) > max(1, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
