"""Boxes that do not lie in their images."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt, Messages

_SLACK = 0.02  # of an image's side, for rounding and for annotation tools
_NOTABLE_SHARE, _NOTABLE_DETECTIONS = 0.05, 0.02
_FAR = 1.25  # times an image's side


def check_bounds(
    boxes: NDArray[np.float64],
    sizes: NDArray[np.float64],
    place: Callable[[int], str],
    form: str,
    messages: Messages,
    *,
    as_written: bool = False,
) -> None:
    """`boxes` are x, y, width, height, and `sizes` each one's image's width and height.

    `form` says how the file should give a box. If the boxes are `as_written`, other formats are tried on them.
    """

    def sticks_out(start: NDArray[np.float64], sides: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray(((start < -_SLACK * sizes) | (start + sides > (1 + _SLACK) * sizes) | (sides < 0)).any(1))

    start, sides = boxes[:, :2], boxes[:, 2:4]
    if as_written and len(boxes) and (boxes[:, :4] <= 1).all() and (sizes > 2).all():
        raise InputError(f"{place(0)}: this box and all others are fractions of their images. Give each as {form}.")
    if not (out := sticks_out(start, sides)).any():
        return
    others = {"two corners": (start, sides - start), "a centre and a size": (start - sides / 2, sides)}
    for name, reading in others.items() if as_written and out.mean() > _NOTABLE_SHARE and out.sum() > 1 else ():
        if not sticks_out(*reading).any():
            raise InputError(
                f"{place(int(out.argmax()))}: the box leaves its image, as {out.sum():,} of {len(out):,} do, and none "
                f"would if they were read as {name}. Give each as {form}."
            )
    if (bad := out & ((sides < 0) | (start >= sizes) | (start + sides <= 0)).any(1)).any():
        fault = "has a side below 0" if (sides[bad.argmax()] < 0).any() else "lies outside its image"
        raise InputError(f"{place(int(bad.argmax()))}: the box {fault}. Give it as {form}.")
    messages.doubt(
        Doubt.LABELS,
        f"{place(int(out.argmax()))}: the box reaches past its image, as {out.sum():,} of {len(out):,} do. Unless "
        f"they are meant to, check the image's size, and give each box as {form}.",
    )


def check_detections(
    boxes: NDArray[np.float64], sizes: NDArray[np.float64], place: Callable[[int], str], form: str, messages: Messages
) -> None:
    """A detector that does not clip its boxes leaves some a little outside, so only gross signs count."""
    start, sides = boxes[:, :2], boxes[:, 2:4]
    as_corners = ((sides > start) & (sides <= (1 + _SLACK) * sizes)).all(1)
    if (far := as_corners & (start + sides > _FAR * sizes).any(1)).mean() > _NOTABLE_DETECTIONS and far.sum() > 1:
        messages.doubt(
            Doubt.INPUTS,
            f"{place(int(far.argmax()))}: the box reaches far past its image, as {far.sum():,} of {far.size:,} do, and "
            f"would not if it were read as two corners. Give each as {form}.",
        )
    if (out := ((start >= sizes) | (start + sides <= 0)).any(1)).any():
        text = f"{place(int(out.argmax()))}: the box lies outside its image, as {out.sum():,} of {out.size:,} do."
        if out.mean() > _NOTABLE_SHARE:
            messages.doubt(Doubt.INPUTS, f"{text} Scale them to the size of the labelled images.")
        else:
            messages.note(f"{text} They count as wrong.")
