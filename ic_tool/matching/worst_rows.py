"""The few images with the highest loss, as small pictures."""

import io
from collections.abc import Iterable

import torch
from PIL import Image
from torch import Tensor

from ic_tool.metrics.values import WorstRow

_SIDE = 320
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
    image = image[:3] if len(image) in (3, 4) else image[:1].expand(3, *image.shape[1:])
    image = 255 * (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)
    colours = torch.tensor(_UNSURE).float().lerp(torch.tensor(_SURE).float(), confidence.float()[..., None])
    pictures = image.movedim(0, -1), colours, torch.tensor([_RIGHT, _WRONG, _UNLABELLED])[states]
    scale = _SIDE / max(states.shape)
    return tuple(
        _png(each, (max(1, round(states.shape[1] * scale)), max(1, round(len(states) * scale)))) for each in pictures
    )


def _png(pixels: Tensor, size: tuple[int, int]) -> bytes:
    buffer, picture = io.BytesIO(), Image.fromarray(pixels.reshape(len(pixels), -1, 3).byte().contiguous().numpy())
    picture.resize(size, Image.Resampling.BOX).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
