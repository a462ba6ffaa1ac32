"""Which way each model takes: prompted or not, and with the calibration in its head or in a map after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import nn

from ic_tool.backends.language.answer_rows import AnswerRows
from ic_tool.backends.mapped import MappedScores
from ic_tool.checkpoints.calibration_file import write_calibration
from ic_tool.commands import model_maps as maps
from ic_tool.commands.networks import Networks
from ic_tool.commands.prepare import prepare, require_same_labelling
from ic_tool.commands.prompted import PromptedModel
from ic_tool.commands.run import Run
from ic_tool.commands.write_answers import answer_outputs, side_effects
from ic_tool.core.calibration import Calibration
from ic_tool.core.deployment import Columns
from ic_tool.core.errors import InputError
from ic_tool.core.files import Output
from ic_tool.core.head import Head
from ic_tool.core.messages import Messages
from ic_tool.data.rows import Rows
from ic_tool.data.splits import Splits
from ic_tool.integrations.transformers_folder import is_language_model
from ic_tool.loading.load_model import ModelOptions
from ic_tool.pipeline.conclude import Calibrated
from ic_tool.pipeline.other_features import OtherFeatures
from ic_tool.pipeline.predictor import Predictor


class RoutedNetworks(Networks):
    """A map that names its model stands for both."""

    def __init__(
        self,
        given: Sequence[Path | nn.Module],
        options: ModelOptions,
        head: str | None,
        messages: Messages,
        output: Path | str | None = None,
    ) -> None:
        self._given, self._maps = given, [maps.map_at(each) for each in given]
        self._wants_map = Path(output or "").suffix == maps.SUFFIX
        arguments = dict(options.arch_arguments)
        stated = arguments.pop(maps.MODEL_ARGUMENT, None) if any(self._maps) else None
        models = [
            maps.model_of(each, known, stated) if known and isinstance(each, Path) else each
            for each, known in zip(given, self._maps, strict=True)
        ]
        super().__init__(models, replace(options, arch_arguments=tuple(arguments.items())), head, messages)
        for place, known in enumerate(self._maps):
            if known:
                self.names[place], self.calibrations[place] = str(given[place]), known
        self.facts = replace(self.facts, is_prompted=any(map(is_language_model, self._models)))
        self._prompted: list[PromptedModel] = []

    def destinations(self, run: Run, output: Path | str | None, force: bool) -> Sequence[Path]:
        why = next(filter(None, (each.why_only_a_map for each in self._asked(run))), None)
        why = why or ("it is a map" if any(self._maps) else None)
        if not (why or self._wants_map):
            return super().destinations(run, output, force)
        _refuse_whole_models(run)
        if output and not (self._wants_map or Path(output).is_dir()):
            raise InputError(
                f"{self.names[0]}: cannot be written with a new head, since {why}. Pass -o NAME{maps.SUFFIX} for a "
                "map of its scores."
            )
        if not self._wants_map:
            run.messages.note(f"{self.names[0]}: gets a map of its scores, and no new head, since {why}.")
        first = self._given[0] if isinstance(self._given[0], Path) else Path(self.names[0])
        return [maps.map_destination(first, output, [first, *self._paths], force)]

    def prepare(self, run: Run, rows: Rows, spare: Callable[[], Rows], *, fitting: bool) -> list[Predictor]:
        mapped = [self._wants_map or known is not None for known in self._maps]
        if fitting and (any(mapped) or self._asked(run)):
            _refuse_whole_models(run)
        if asked := self._asked(run):
            pairs = zip(asked, mapped, strict=True)
            predictors = [each.predictor(rows, fitting=fitting, mapped=own) for each, own in pairs]
            require_same_labelling(predictors)
        elif any(mapped):
            predictors = prepare(run, self._models, self.calibrations, rows, spare, fitting)
        else:
            return super().prepare(run, rows, spare, fitting=fitting)
        return [self._with_map(run, at, each) if mapped[at] else each for at, each in enumerate(predictors)]

    def calibrated(
        self, run: Run, predictor: Predictor, splits: Splits, other: OtherFeatures | None, baseline: Predictor | None
    ) -> Calibrated:
        result = super().calibrated(run, predictor, splits, other, baseline)
        if not isinstance(backend := predictor.backend, AnswerRows) or (head := result.heads[0]) is None:
            return result
        return replace(result, remark=side_effects(run, predictor, backend, head, splits.test))

    def outputs(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows, destination: Path, force: bool
    ) -> list[Output]:
        if prompt := rows.sources[0].prompt:  # a spec may have stated it
            premise = (*rows.sources[0].text_columns[:1],) if prompt.is_hypothesis else None
            classes = None if (names := predictor.labelling.names) == prompt.names else names
            asked = prompt.template, prompt.answers, prompt.chat
            record = replace(record, columns=Columns(record.columns.target, None, premise, classes, None, *asked))
        if isinstance(predictor.backend, AnswerRows):
            return answer_outputs(predictor.backend, head, record, destination, self._options, force)
        if isinstance(predictor.backend, MappedScores):
            record = maps.map_record(predictor, self._models[0], head, record)
            return [Output(destination, partial(write_calibration, record), force)]
        return super().outputs(predictor, head, record, rows, destination, force)

    def calibrated_copy(
        self, predictor: Predictor, head: Head | None, record: Calibration, rows: Rows
    ) -> nn.Module | None:
        is_own = isinstance(predictor.backend, AnswerRows | MappedScores)
        return None if is_own else super().calibrated_copy(predictor, head, record, rows)

    def _asked(self, run: Run) -> list[PromptedModel]:
        if not self._prompted and (self.facts.is_prompted or run.dataset.prompt):
            self._prompted = [PromptedModel(run, *pair) for pair in zip(self._models, self.calibrations, strict=True)]
        return self._prompted

    def _with_map(self, run: Run, place: int, predictor: Predictor) -> Predictor:
        scores, model = maps.scores_of(predictor), self._models[place]
        run.messages.add(*model.messages)
        if known := self._maps[place]:
            scores = maps.under_map(scores, model, self.names[place], known, run.messages)
        return predictor.with_capturer(replace(predictor.capturer, backend=scores))


def _refuse_whole_models(run: Run) -> None:
    if flag := ("--ensemble" if run.settings.ensemble else "--batchnorm" if run.settings.batchnorm else None):
        raise InputError(f"{flag}: is not for calibrating a prompted model, or for a map. Leave it out.")
