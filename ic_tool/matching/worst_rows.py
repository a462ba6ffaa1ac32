"""The few images with the highest loss, as small pictures."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ic_tool.core.pictures import as_colours, png
from ic_tool.metrics.values import WorstRow

_UNSURE, _SURE = (22, 44, 92), (255, 247, 200)
_RIGHT, _WRONG, _UNLABELLED = (244, 246, 248), (213, 94, 0), (170, 178, 189)


def worst(rows: Iterable[WorstRow], count: int) -> list[WorstRow]:
    return sorted(rows, key=lambda row: -row.loss)[:count]


def pictures_of(image: Tensor, targets: Tensor, logits: Tensor) -> tuple[bytes, ...]:
    """From (labels, *positions) and (outputs, positions). Of a volume, the slice with the most errors."""
    image, logits = image.float(), logits.reshape(-1, *targets.shape[1:])
    if len(logits) > len(targets):
        top, choice = logits.max(0)
        confidence, wrong = (top - logits.logsumexp(0)).exp(), choice != targets[0]
    else:
        confidence, wrong = logits.abs().amin(0).sigmoid(), (((logits > 0) != targets) & (targets >= 0)).any(0)
    states = torch.where((targets >= 0).any(0), wrong.long(), 2)
    image = image[None] if image.ndim == states.ndim else image
    image = image.movedim(-1, 0) if image.shape[:-1] == states.shape != image.shape[1:] else image
    if states.ndim == 3:
        depth = int((states == 1).sum((1, 2)).argmax())
        image, confidence, states = image[:, depth * image.shape[1] // len(states)], confidence[depth], states[depth]
    colours = torch.tensor(_UNSURE).float().lerp(torch.tensor(_SURE).float(), confidence.float()[..., None])
    pictures = as_colours(image), colours, torch.tensor([_RIGHT, _WRONG, _UNLABELLED])[states]
    return tuple(png(each, states.shape) for each in pictures)
