"""The tasks."""

from collections.abc import Callable, Mapping

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.tasks import binary, detection, gaussian, multiclass, multilabel, quantiles, regression
from ic_tool.tasks.definition import TaskDefinition

TASKS: Mapping[Task, TaskDefinition] = {
    Task.MULTICLASS: multiclass.Multiclass(),
    Task.BINARY: binary.Binary(),
    Task.MULTILABEL: multilabel.Multilabel(),
    Task.REGRESSION: regression.Regression(),
    Task.DETECTION: detection.Detection(),
}
_TRAINED_UNDER: Mapping[str, Callable[[tuple[float, ...]], TaskDefinition]] = {
    "absolute": lambda _: quantiles.Median(),
    "quantile": quantiles.Quantiles,
    "gaussian": lambda _: gaussian.Gaussian(),
}


def task_of(subject: Labelling | Predictions) -> TaskDefinition:
    """A regression is defined by the loss that it was trained under, too."""
    trained = _TRAINED_UNDER.get(subject.loss.name)
    return trained(subject.loss.levels) if trained else TASKS[subject.task]
