"""torch's operations, grouped by what they mean for a head. Names are as `operation_name` gives them."""

from collections.abc import Sequence
from typing import Any

from ic_tool.core.choices import Activation


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


DROPOUTS = _names("dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout")
RECURRENT = _names("lstm gru rnn_tanh rnn_relu")
BATCH_NORMS = _names("batch_norm native_batch_norm native_batch_norm_legit native_batch_norm_legit_functional") | {
    "native_batch_norm_legit_no_training"
}
CONVOLUTIONS = _names("convolution convolution_mode") | {
    f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)
}
# Where the input, the weight and the bias stand among a layer's arguments.
LAYERS: dict[str, tuple[int, int, int | None]] = {
    "linear": (0, 1, 2),
    "addmm": (1, 2, 0),
    "mm": (0, 1, None),
    "matmul": (0, 1, None),
    **dict.fromkeys(CONVOLUTIONS, (0, 1, 2)),
}
ACTIVATIONS = {"softmax": Activation.SOFTMAX, "log_softmax": Activation.LOG_SOFTMAX, "sigmoid": Activation.SIGMOID}

COPIES = _names("alias clone contiguous detach to to_copy type_as")
TRANSPOSES = _names("t transpose permute numpy_T mT")
# These move or pick values and change none.
REARRANGEMENTS = (
    COPIES
    | TRANSPOSES
    | DROPOUTS
    | _names("view unsafe_view view_as reshape flatten unflatten squeeze unsqueeze expand")
    | _names("select slice narrow index index_select gather flip rot90 roll movedim unbind split chunk")
)
POOLS = _names("mean sum") | {f"{kind}avg_pool{axes}d" for kind in ("", "adaptive_") for axes in (1, 2, 3)}
ARITHMETIC = _names("add sub mul div true_divide")
RESIZES = _names("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d pad") | {
    f"upsample_nearest{kind}{axes}d" for kind in ("", "_exact") for axes in (1, 2, 3)
}
MERGES = _names("stack cat")
# f(c x) = c f(x) for c > 0, so a temperature passes through them though a refit does not.
SCALE_PRESERVING = _names("relu leaky_relu amax max maximum neg") | {
    f"{kind}max_pool{axes}d{indices}"
    for kind in ("", "adaptive_")
    for axes in (1, 2, 3)
    for indices in ("", "_with_indices")
}


def is_transposed_convolution(name: str, arguments: Sequence[Any]) -> bool:
    return name.startswith("conv_transpose") or (name == "convolution" and bool(arguments[6]))


def dropout_arguments(name: str, arguments: Sequence[Any]) -> tuple[int, int] | None:
    """Where the rate and the switch stand, if the operation has dropout."""
    if name in DROPOUTS:
        return 1, 2
    if name in RECURRENT:
        layers = 5 if isinstance(arguments[4], bool) else 4  # a packed sequence adds an argument
        return (layers + 1, layers + 2) if arguments[layers] > 1 else None
    return None
