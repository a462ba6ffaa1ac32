"""Caching the sample of pixels or words that a fit sees. The labels and the head choose it, so they are in its key."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.core import ranks
from ic_tool.data.rows import Rows
from ic_tool.features.capture import Capturer


def cached_sample(
    capturer: Capturer, rows: Rows, recipe: str, most: int, draw: Callable[[int | None], dict[str, Tensor]]
) -> dict[str, Tensor]:
    """`draw` gives up to `most` positions of so many batches, or of all. Its first batch always runs, as a check."""
    if not capturer.can_cache(rows) or ranks.count() > 1:
        return draw(None)
    head, first = capturer.backend.head, draw(1)
    parts = rows.input_ids(), rows.label_ids(), head.weight, torch.empty(0) if head.bias is None else head.bias
    key = hashlib.sha256(b"".join([recipe.encode(), *(each.numpy().tobytes() for each in parts)])).hexdigest()
    first["total"] = first["owners"]
    widths = [each.shape[1:].numel() * each.itemsize // 4 for each in first.values()]
    entry = capturer.entry(rows, key, sum(widths), np.dtype(np.int32), np.arange(most))

    words = torch.empty(len(present := entry.present()), sum(widths), dtype=torch.int32)
    if len(present) and entry.read(present, words.numpy()).all():
        columns = zip(first.items(), words.split(widths, 1), strict=True)
        found = {
            name: own.clone(memory_format=torch.contiguous_format).view(each.dtype).view(-1, *each.shape[1:])
            for (name, each), own in columns
        }
        again = found["features"][: len(first["features"])]
        if (
            found.pop("total")[0] == len(present)
            and again.shape == first["features"].shape
            and close(again, first["features"])
        ):
            return found
    entry.discard()
    found = draw(None)
    if count := len(found["owners"]):
        stored = [*found.values(), torch.full((count,), count)]
        words = torch.cat([each.reshape(count, -1).contiguous().view(torch.int32) for each in stored], 1)
        capturer.write(entry, torch.arange(count), words, count)
        capturer.trim()
    return found
