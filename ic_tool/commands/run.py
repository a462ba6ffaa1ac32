"""What one run of a command shares among its models."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path

import torch

from ic_tool.backends.backend import Backend
from ic_tool.backends.torch.devices import choose_device
from ic_tool.commands.deployment import recorded_description, settled, stated_description
from ic_tool.commands.notation import parse_argument
from ic_tool.commands.remedies import wording_errors
from ic_tool.commands.resources import decoding_workers, feature_cache, memory_share
from ic_tool.commands.settings import SETTINGS, Settings
from ic_tool.core.calibration import Calibration
from ic_tool.core.deployment import Columns
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.core.progress import Progress
from ic_tool.data.find_group import with_found_group
from ic_tool.data.in_memory import as_inputs, dataset_in_memory
from ic_tool.data.open_dataset import open_dataset
from ic_tool.data.references import refuse_table_flags
from ic_tool.data.slicing import sliced_columns
from ic_tool.features.capture import Capturer
from ic_tool.features.spill import ChunkStore
from ic_tool.loading.load_model import ModelOptions
from ic_tool.pipeline.context import Context


@dataclass(frozen=True)
class Run(Context):
    settings: Settings
    device: torch.device
    store: ChunkStore

    def capturer(self, backend: Backend, preprocessing: Preprocessing) -> Capturer:
        cache = None if self.settings.no_cache else feature_cache(self.settings)
        workers = decoding_workers(self.settings, self.device.type)
        return Capturer(backend, preprocessing, self.store, cache, workers, self.progress, self.messages)

    @property
    def inputs(self) -> list[Path]:
        """The files that are read, besides the models."""
        return [*self.dataset.paths, *code_files(self.settings)]


@contextmanager
def start_run(
    data: object,
    facts: ModelFacts,
    settings: Settings,
    progress: Progress,
    messages: Messages,
    calibrations: Sequence[Calibration | None] = (),
    *,
    is_labelled: bool = True,
) -> Iterator[Run]:
    device, store = (
        choose_device(settings.device),
        ChunkStore(memory_share(settings), feature_cache(settings).directory),
    )
    stated, recorded = stated_description(settings), recorded_description(calibrations)
    unlabeled = str(settings.unlabeled) if settings.unlabeled else None
    if isinstance(data, Path | str):
        dataset = open_dataset(
            str(data),
            model=facts,
            progress=progress,
            messages=messages,
            stated=stated,
            recorded=recorded,
            unlabeled=unlabeled,
            is_labelled=is_labelled,
        )
    elif unlabeled:
        raise InputError('unlabeled: names a file, and the data is in memory. Give those rows as data["unlabeled"].')
    else:
        refuse_table_flags("data in memory", stated.columns)
        deployment = stated.deployment.over(recorded.deployment)
        dataset = dataset_in_memory(data if is_labelled else as_inputs(data), facts, progress, messages, deployment)
        columns = Columns(classes=stated.columns.over(recorded.columns).classes)
        dataset = replace(dataset, classes=columns.classes, columns=columns)
    if is_labelled:
        dataset = with_found_group(settled(dataset, stated, recorded), sliced_columns(settings.by))
    else:
        dataset = replace(
            dataset.without_labels(), recorded=next((each.labelling for each in calibrations if each), None)
        )
    shared = {each.name: getattr(settings, each.name) for each in fields(Context) if each.name in SETTINGS}
    with wording_errors():
        yield Run(dataset, messages, progress, **shared, settings=settings, device=device, store=store)


def code_files(settings: Settings) -> list[Path]:
    code = (settings.arch or "").rpartition(":")[0]
    return [Path(code)] if code.endswith(".py") else []


def model_options(settings: Settings, trust: bool) -> ModelOptions:
    return ModelOptions(settings.arch, tuple(map(parse_argument, settings.arch_arg)), settings.weights, trust)
