"""The deployment's settings: each is the flag's, else the spec's, else what the model's calibration recorded."""

from collections.abc import Sequence
from dataclasses import fields, replace

from ic_tool.commands.settings import Settings
from ic_tool.core.calibration import Calibration
from ic_tool.core.deployment import ESTIMATE, Deployment, RowColumns, parse_ignore, parse_loss, parse_prior
from ic_tool.core.errors import InputError
from ic_tool.data.dataset import Dataset
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of


def stated_deployment(settings: Settings) -> Deployment:
    prior = None if settings.prior is None else parse_prior(settings.prior)
    loss = settings.loss and str(parse_loss(settings.loss))
    ignore = None if settings.ignore is None else parse_ignore(settings.ignore)
    columns = settings.group, settings.time, settings.sample_weight
    return Deployment(*columns, prior, settings.threshold, loss, ignore=ignore)


def recorded_deployment(calibrations: Sequence[Calibration | None]) -> Deployment:
    """The last model's comes first: a baseline is measured as the model that it is compared with."""
    recorded = Deployment()
    for calibration in filter(None, calibrations):
        recorded = calibration.deployment.over(recorded)
    return recorded


def settled(dataset: Dataset, stated: Deployment, recorded: Deployment) -> Dataset:
    """Says what is taken from the record, and drops the recorded columns that this data does not have."""
    deployment, taken = dataset.deployment, []
    for name in (each.name for each in fields(Deployment) if each.name != "threshold"):
        value, flag = getattr(recorded, name), f"--{name.replace('_', '-')}"
        if value is None or getattr(stated, name) is not None or getattr(deployment, name) != value:
            continue
        if hasattr(RowColumns, name) and not dataset.has_column(value):
            deployment = replace(deployment, **{name: None})
            dataset.messages.warn(
                f'{dataset.name}: has no "{value}", which the model was calibrated with as {flag}, so these figures '
                f"go without it. Add it, or give {flag} its name here."
            )
        elif name != "target_transform":
            value = ",".join(map(str, value)) or "none" if name == "ignore" else value
            taken.append("its --prior" if name == "prior" else f"{flag} {value}")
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
