"""Where the classes and the positions lie in a model's output."""

from dataclasses import dataclass

import torch
from torch import Tensor

_PROBED = torch.cat([torch.tensor([0.0, 1.0]), torch.rand(126, generator=torch.Generator().manual_seed(0))]).double()


@dataclass(frozen=True)
class OutputLayout:
    outputs: int
    position_axes: int = 0  # 0 for one vector a row, 1 for tokens, 2 for pixels, 3 for voxels
    class_axis: int | None = None  # 1 or -1; None where one output has no axis of its own

    def by_position(self, output: Tensor, rows: int) -> Tensor:
        """(rows, outputs, *positions)"""
        if not self.position_axes:
            return output.reshape(rows, -1)
        if rows == 1 and output.ndim == self.position_axes + (self.class_axis is not None):  # after `squeeze()`
            output = output[None]
        return output[:, None] if self.class_axis is None else output.movedim(self.class_axis, 1)

    def probed(self, output: Tensor, rows: int) -> Tensor:
        return probed(self.by_position(output, rows))


def probed(values: Tensor) -> Tensor:
    """(rows, channels, *positions) to (rows × n, channels), at n fixed positions: enough to compare two runs."""
    if values.ndim == 2:
        return values
    places = torch.unravel_index((_PROBED * (values[0, 0].numel() - 1)).round().long(), values.shape[2:])
    return values.movedim((0, 1), (-2, -1))[places].transpose(0, 1).flatten(0, 1)
