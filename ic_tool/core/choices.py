"""The closed sets of words that users type. Free of torch, so that `--help` can list them."""

from enum import Enum


class StrEnum(str, Enum):
    """As in Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)


class Task(StrEnum):
    MULTICLASS = "multiclass"
    BINARY = "binary"  # one logit
    MULTILABEL = "multilabel"
    REGRESSION = "regression"
    DETECTION = "detection"


class ScoreKind(StrEnum):
    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    VALUES = "values"  # of a regression
    DETECTIONS = "detections"


class Solver(StrEnum):
    EXACT = "exact"
    SGD = "sgd"


class EnsembleLoss(StrEnum):
    LOG = "log"
    BRIER = "brier"


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


class FitSplit(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    ALL = "all"


class Interpolation(StrEnum):
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    NEAREST = "nearest"
    LANCZOS = "lanczos"


class Activation(StrEnum):
    """What a model applies to its logits before it returns them."""

    NONE = "none"
    SOFTMAX = "softmax"
    LOG_SOFTMAX = "log_softmax"
    SIGMOID = "sigmoid"


class Exif(StrEnum):
    """What production does with a photo's orientation tag."""

    TURN = "turn"
    IGNORE = "ignore"
