"""The rules, by the names that --decide takes."""

from collections.abc import Mapping

from ic_tool.rules.class_coverage import ClassCoverage
from ic_tool.rules.cost import Cost
from ic_tool.rules.coverage import Coverage
from ic_tool.rules.error import Error
from ic_tool.rules.precision import Precision
from ic_tool.rules.recall import Recall
from ic_tool.rules.rule import Rule

RULES: Mapping[str, Rule] = {
    "coverage": Coverage(),
    "class-coverage": ClassCoverage(),
    "error": Error(),
    "recall": Recall(),
    "precision": Precision(),
    "cost": Cost(),
}
