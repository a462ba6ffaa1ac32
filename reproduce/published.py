"""The papers' own figures, in the order of each table's columns."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    metrics: tuple[str, ...]
    figures: Mapping[str, Mapping[str, tuple[float, ...]]]  # by experiment, then method


TABLES = (
    Table(
        "Xie, Madankan and Wu, table III",
        ("rmse", "e_avg"),
        {
            "housing": {"Uncalibrated": (68_103, 34_348), "IC": (56_966, 86), "Linear correction": (56_972, 29)},
            "shipment": {"Uncalibrated": (2.669, 0.968), "IC": (2.056, -0.008), "Linear correction": (2.070, 0.004)},
        },
    ),
    Table(
        "Xie, Madankan and Wu, table IV",
        ("nll", "accuracy", "ece"),
        {
            "poker": {
                "Uncalibrated": (0.276, 0.9269, 0.087),
                "IC-A": (0.205, 0.9436, 0.027),
                "IC-O": (0.205, 0.9437, 0.027),
                "Temperature": (0.265, 0.9269, 0.073),
            },
            "cifar10-shallow": {
                "Uncalibrated": (1.017, 0.6363, 0.024),
                "IC-A": (1.003, 0.6440, 0.014),
                "IC-O": (0.999, 0.6442, 0.016),
                "Temperature": (1.029, 0.6363, 0.061),
            },
            "resnet18": {
                "Uncalibrated": (0.536, 0.8208, 0.032),
                "IC-A": (0.520, 0.8251, 0.028),
                "IC-O": (0.503, 0.8303, 0.033),
                "Temperature": (0.531, 0.8208, 0.021),
            },
            "vgg16": {
                "Uncalibrated": (0.395, 0.8688, 0.021),
                "IC-A": (0.383, 0.8722, 0.019),
                "IC-O": (0.377, 0.8812, 0.033),
                "Temperature": (0.395, 0.8688, 0.018),
            },
        },
    ),
    Table(
        "Treszkai et al., table 1",
        ("accuracy", "mean_confidence", "ece"),
        {
            "smallnet": {
                "Baseline": (0.502, 0.523, 0.027),
                "Ensemble": (0.525, 0.452, 0.073),
                "MC Dropout": (0.474, 0.382, 0.092),
                "Concrete Dropout": (0.363, 0.386, 0.026),
            },
            "bignet": {
                "Baseline": (0.597, 0.797, 0.200),
                "Ensemble": (0.671, 0.738, 0.067),
                "MC Dropout": (0.616, 0.620, 0.012),
                "Concrete Dropout": (0.488, 0.478, 0.022),
            },
        },
    ),
)
