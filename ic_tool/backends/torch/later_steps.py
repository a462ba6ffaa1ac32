"""Weights that `forward` never reads, and that production is likely to apply to its logits."""

from collections.abc import Iterator

from ic_tool.backends.torch.network import Network
from ic_tool.core.messages import Doubt, Message, doubt


def later_steps(network: Network) -> Iterator[Message]:
    """An unused pooler or auxiliary head changes no prediction, so only these two kinds count."""
    checkpoint, classes = network.model.checkpoint, network.head.outputs
    for name in network.unused:
        shape, last = checkpoint.shapes[name], name.lower().rpartition(".")[2].strip("_")
        # Some CRFs add a tag for a sentence's start, and one for its end.
        is_square = len(shape) == 2 and shape[0] == shape[1] and 0 <= shape[0] - classes <= 2
        is_crf = is_square and network.layout.position_axes == 1 and (last != "weight" or "crf" in name.lower())
        if is_crf and checkpoint.stored[name].dtype.is_floating_point:
            yield doubt(
                Doubt.MODEL,
                f"{network.name}: holds {name}, which `forward` never uses, as with a CRF that decodes the tags "
                "afterwards. These figures are then not production's, and a better head can make its tags worse.",
            )
        elif last == "temperature" and shape in ((), (1,)) and checkpoint.tensors[name] != 1:
            yield doubt(
                Doubt.MODEL,
                f"{network.name}: holds {name}, which `forward` never uses. If production divides the logits by it, "
                "these figures are not production's: divide by it in `forward`.",
            )
