"""The tasks."""

from collections.abc import Mapping

from ic_tool.core.choices import Task
from ic_tool.tasks import binary, multiclass, multilabel, regression
from ic_tool.tasks.definition import TaskDefinition

TASKS: Mapping[Task, TaskDefinition] = {
    Task.MULTICLASS: multiclass.Multiclass(),
    Task.BINARY: binary.Binary(),
    Task.MULTILABEL: multilabel.Multilabel(),
    Task.REGRESSION: regression.Regression(),
}
