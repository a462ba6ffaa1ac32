"""A language model's head: where it is stored, what it is tied to, and what happens to its outputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ic_tool.backends.batches import close
from ic_tool.backends.language.reader import Query, Reader
from ic_tool.backends.language.tokens import Tokens
from ic_tool.backends.torch.model import named_tensors
from ic_tool.checkpoints.head_rows import StoredHead

_PROBES = (0.0, 1.0, 64.0, -64.0)  # a cap is all but linear on small logits


class UnwritableError(Exception):
    """Says why the answers' rows of a head cannot be changed."""


@dataclass(frozen=True, eq=False)
class OutputLayer:
    """logits = scale × states @ weight.T + offsets"""

    stored: StoredHead
    weight: Tensor  # (vocabulary, width), as it runs
    scale: float
    offsets: Tensor  # (vocabulary,) float64

    def rows(self, tokens: Tokens) -> Tensor:
        return self.weight[list(tokens)].cpu().double()


def find_output_layer(reader: Reader) -> OutputLayer:
    stored, layer = _stored_head(reader), reader.head
    query = Query(reader.decoder_start or (0, 1), 0, (0, 1) if reader.decoder_start else ())
    zero, one, *far = reader.after_head(query, torch.tensor(_PROBES)).double()
    scale = float((one - zero).median())
    if len(zero) != len(layer.weight) or not all(
        close((each - zero).float(), torch.full_like(zero, value * scale))
        for each, value in zip(far, _PROBES[2:], strict=True)
    ):
        raise UnwritableError("its logits are capped or otherwise changed after the head")
    bias = getattr(layer, "bias", None)
    found = OutputLayer(stored, layer.weight, scale, zero if bias is None else zero + scale * bias.cpu().double())
    logits = reader.plain_logits(query)
    tokens = tuple(logits[-1].topk(min(8, logits.shape[1])).indices.tolist())
    expected = scale * reader.states([query])[0].double() @ found.rows(tokens).T + found.offsets[list(tokens)]
    if not close(logits[:, tokens], expected):
        raise UnwritableError("its head is no plain linear layer")
    return found


def _stored_head(reader: Reader) -> StoredHead:
    model, weight, settings = reader.model, reader.head.weight, reader.module.config
    live = named_tensors(model.module)
    paths = [path for path, each in live.items() if each is weight]
    names = {path: name for name, path in model.attributes.items() if path in paths}
    if model.base and (len(paths) > 1 or not names):
        raise UnwritableError("the adapter has no saved head of its own")
    if not names or not weight.is_floating_point() or weight.ndim != 2:
        raise UnwritableError("its head is not stored as a matrix of floating-point weights")
    if len(paths) == 1 and not model.checkpoint.sharers(names[paths[0]]):
        return StoredHead(names[paths[0]], names[paths[0]])
    if reader.decoder_start and hasattr(settings, "relative_attention_num_buckets"):
        raise UnwritableError("its head is tied to the embedding, and in a T5 that setting also scales every logit")
    own = next(f"{path}.weight" for path, layer in model.module.named_modules() if layer is reader.head)
    if names.get(own, own).split(".")[-2:] != own.split(".")[-2:]:
        raise UnwritableError("its tied head is stored under a name that cannot be told from the embedding's")
    # The first checkpoints, as GPT-2's, hold the body alone, under names that lack its prefix.
    prefix = f"{reader.module.base_model_prefix}."
    is_bare = any(path == prefix + name for name, path in model.attributes.items())
    is_bare = is_bare and not any(name.startswith(prefix) for name in model.checkpoint.stored)
    outside = {name for name, path in model.attributes.items() if not path.startswith(prefix)}
    renamed = {name: prefix + name for name in model.checkpoint.stored if is_bare and name not in outside}
    copies = (*(path for path in paths if path not in names and path != own), names.get(own, own))
    return StoredHead(names.get(own, own), names.get(own) or next(iter(names.values())), copies, renamed)
