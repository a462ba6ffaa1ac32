"""The deployment's settings: each is the flag's, else the spec's, else what the model's calibration recorded."""

from collections.abc import Sequence
from dataclasses import fields, replace

from ic_tool.commands.setting import flag_of
from ic_tool.commands.settings import COLUMN_NAMES, Settings
from ic_tool.core.calibration import Calibration
from ic_tool.core.decision import NO_RULE
from ic_tool.core.deployment import (
    ESTIMATE,
    NO_GROUP,
    Columns,
    Deployment,
    RowColumns,
)
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt, doubt, note
from ic_tool.core.predictions import Labelling
from ic_tool.data.dataset import Dataset
from ic_tool.data.open_dataset import Description
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.definition import FEWEST_ROWS
from ic_tool.tasks.table import task_of


def stated_description(settings: Settings) -> Description:
    deployment, columns = (
        {each.name: settings.parsed(each.name) for each in fields(kind)} for kind in (Deployment, Columns)
    )
    deployment["loss"] = settings.loss and str(deployment["loss"])
    deployment["decide"] = settings.decide and str(deployment["decide"] or NO_RULE)
    return Description(Deployment(**deployment), Columns(**columns))


def recorded_description(calibrations: Sequence[Calibration | None]) -> Description:
    """The last model's comes first: a baseline is measured as the model that it is compared with."""
    recorded = Description()
    for each in filter(None, calibrations):
        recorded = Description(each.deployment.over(recorded.deployment), each.columns.over(recorded.columns))
    return recorded


def settled(dataset: Dataset, stated: Description, recorded: Description) -> Dataset:
    """Says what is taken from the record, and drops the recorded columns that this data does not have."""
    deployment, taken = dataset.deployment, []
    for name in (each.name for each in fields(Deployment) if each.name != "threshold"):
        value, flag = getattr(recorded.deployment, name), flag_of(name)
        if value is None or getattr(stated.deployment, name) is not None or getattr(deployment, name) != value:
            continue
        if hasattr(RowColumns, name) and (name, value) != ("group", NO_GROUP) and not dataset.has_column(value):
            deployment = replace(deployment, **{name: None})
            text = (
                f'{dataset.name}: has no "{value}", which the model was calibrated with as {flag}, so these figures '
                f"go without it. Add it, or give {flag} its name here."
            )
            dataset.messages.add(note(text) if name == "time" else doubt(Doubt.ROWS, text))
        elif name != "target_transform" and (name, value) != ("decide", NO_RULE):
            value = ",".join(map(str, value)) or "none" if name == "ignore" else value
            taken.append("its --prior" if isinstance(value, tuple) else f"{flag} {value}")
    taken += [
        f"its --{name}" for name in COLUMN_NAMES if getattr(dataset.columns, name) and not getattr(stated.columns, name)
    ]
    if taken:
        dataset.messages.note(f"As in the model's calibration, this run uses {', '.join(taken)}.")
    if deployment.prior == ESTIMATE and dataset.unlabeled is None:
        raise InputError("--prior estimate: needs production's inputs. Give them as --unlabeled SOURCE.")
    return replace(dataset, deployment=deployment)


def with_thresholds(
    context: Context, predictors: Sequence[Predictor], calibrations: Sequence[Calibration | None]
) -> list[Predictor]:
    """A model that was calibrated for this threshold is judged at the one that stands for it."""
    if (threshold := context.dataset.deployment.threshold) is None:
        return list(predictors)
    if not task_of(labelling := predictors[0].labelling).has_positive_class(labelling):
        raise InputError(f"--threshold: is for two classes, and {predictors[0].name} is no such model. Leave it out.")
    found = []
    for predictor, known in zip(predictors, calibrations, strict=True):
        own = known.threshold if known and known.threshold and known.deployment.threshold == threshold else threshold
        if own != threshold:
            context.messages.note(
                f"{predictor.name}: is judged at {own:.6g}, which its calibration gave in place of the threshold "
                f"{threshold:g}."
            )
        found.append(replace(predictor, threshold=own))
    return found


def check_prior(context: Context, labelling: Labelling, movers: Sequence[Predictor] = ()) -> None:
    """Refuse what can be told before the model runs. The movers need a bias."""
    prior, task = context.prior, task_of(labelling)
    if prior is None:
        return
    if not task.one_class_a_row:
        raise InputError(f"--prior: is for one class a row, and the task is {labelling.task}. Leave it out.")
    if prior != ESTIMATE and len(prior) != len(labelling.names):
        raise InputError(
            f"--prior: has shares for {len(prior):,} classes, but the model has {len(labelling.names):,} "
            f"({listing(labelling.names)}). Give one for each, in that order."
        )
    if prior == ESTIMATE and len(unlabeled := context.dataset.unlabeled_rows()) < FEWEST_ROWS:
        raise InputError(
            f"{unlabeled.sources[0].name}: {len(unlabeled):,} rows are too few to estimate the classes' shares from. "
            f"Give {FEWEST_ROWS} or more."
        )
    for predictor in movers:
        if (why := predictor.backend.limit) or predictor.backend.head.bias is None:
            raise InputError(
                f"{predictor.name}: --prior moves the last layer's bias, and {why or 'it has none'}. Leave --prior "
                "out; `ictool evaluate --prior` still gives the figures for those shares."
            )
