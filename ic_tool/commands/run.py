"""What one run of a command shares among its models."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from ic_tool.backends.torch.devices import choose_device
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.network import PROBE_ROWS, study
from ic_tool.commands.notation import parse_argument
from ic_tool.commands.resources import decoding_workers, feature_cache, memory_budget
from ic_tool.commands.settings import Settings
from ic_tool.core.messages import Messages
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.core.progress import Progress
from ic_tool.core.signature import Signature
from ic_tool.data.dataset import Dataset, open_dataset
from ic_tool.data.rows import Rows
from ic_tool.data.source import ModelFacts
from ic_tool.features.capture import Capturer
from ic_tool.features.job import joined_job
from ic_tool.features.spill import ChunkStore
from ic_tool.loading.load_model import ModelOptions

# Of --max-memory, for features, and as much again for a fit's working copies. The rest is for rows and predictions.
MEMORY_SHARE = 0.3


@dataclass(frozen=True)
class Run:
    settings: Settings
    dataset: Dataset
    device: torch.device
    store: ChunkStore
    progress: Progress
    messages: Messages

    def capturer(self, model: Model, preprocessing: Preprocessing, rows: Rows) -> Capturer:
        """Study the model on the first of these rows."""
        settings = self.settings
        sample = next(rows.batches(PROBE_ROWS, preprocessing))
        network = study(
            model,
            sample,
            self.device,
            head=settings.head,
            batch_size=settings.batch_size,
            ragged=rows.sources[0].ragged,
        )
        cache = None if settings.no_cache else feature_cache(settings)
        workers = decoding_workers(settings, self.device.type)
        return Capturer(network, preprocessing, self.store, cache, workers, self.progress, self.messages)

    @property
    def inputs(self) -> list[Path]:
        """The files that are read, besides the models."""
        code = (self.settings.arch or "").rpartition(":")[0]
        return [*self.dataset.paths, *([Path(code)] if code.endswith(".py") else [])]


@contextmanager
def start_run(
    data: Path | str, models: Sequence[Model], settings: Settings, progress: Progress, messages: Messages
) -> Iterator[Run]:
    device = choose_device(settings.device)
    store = ChunkStore(int(memory_budget(settings) * MEMORY_SHARE), feature_cache(settings).directory)
    facts = ModelFacts(
        Signature.union([each.signature for each in models]),
        next((each.classes for each in models if each.classes), ()),
    )
    with joined_job(settings.device):
        yield Run(
            settings,
            open_dataset(str(data), model=facts, progress=progress, messages=messages),
            device,
            store,
            progress,
            messages,
        )


def model_options(settings: Settings, trust: bool) -> ModelOptions:
    return ModelOptions(settings.arch, tuple(map(parse_argument, settings.arch_arg)), settings.weights, trust)
