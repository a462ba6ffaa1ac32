"""`evaluate` and `reliability`: measure models, ensembles and MC Dropout."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ic_tool.backends.torch.devices import joined_job
from ic_tool.commands.decisions import with_decisions
from ic_tool.commands.deployment import check_prior, with_thresholds
from ic_tool.commands.destinations import side_files
from ic_tool.commands.early_checks import check_early, check_slicings, checked_gates
from ic_tool.commands.global_state import keeping_global_state
from ic_tool.commands.make_report import report_of
from ic_tool.commands.models import Given, as_list, files_among, open_models
from ic_tool.commands.prepare import tokenizer_folders
from ic_tool.commands.reads import watching_reads
from ic_tool.commands.remedies import messages_for
from ic_tool.commands.run import start_run
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_outputs import write_outputs
from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Message
from ic_tool.core.progress import Progress, silent
from ic_tool.pipeline import evaluate as pipeline
from ic_tool.pipeline.checks.prior import check_drift
from ic_tool.pipeline.drift import drift_of
from ic_tool.pipeline.scored_rows import RowRequest, ScoredRows
from ic_tool.pipeline.variants import Member, Variant
from ic_tool.report.report import Report


def evaluate(
    models: Given,
    data: object,
    settings: Settings | None = None,
    *,
    trust: bool = False,
    progress: Progress = silent,
    _messages: Sequence[Message] = (),
) -> Report:
    """Score one model or several on the same rows. `report.passed` says whether the gates held."""
    return _score("evaluate", models, data, settings or Settings(), None, trust, progress, _messages)


def reliability(
    models: Given,
    data: object,
    settings: Settings | None = None,
    *,
    output: Path | str | None = None,
    trust: bool = False,
    progress: Progress = silent,
    _messages: Sequence[Message] = (),
) -> Report:
    """As `evaluate`, and draw the reliability diagrams to `output`: .png, .svg or .pdf."""
    figure = Path(output) if output else None
    return _score("reliability", models, data, settings or Settings(), figure, trust, progress, _messages)


@keeping_global_state()
@joined_job()
def _score(
    command: str,
    models: Given,
    data: object,
    settings: Settings,
    figure: Path | None,
    trust: bool,
    progress: Progress,
    said: Sequence[Message],
) -> Report:
    messages = messages_for(settings, said)
    given, baselines = as_list(models, settings), as_list(settings.baseline, settings) if settings.baseline else []
    passes = settings.parsed("mc_dropout") or ()
    files = files_among([*baselines, *given])
    _check_request(settings, len(given), len(passes))
    check_early(settings, has_baseline=bool(baselines), figure=figure)
    if baselines and not given:
        raise InputError("--baseline: needs a map to compare with it. Name one.")
    with watching_reads(side_files(settings, figure)) as reads, ExitStack() as stack:
        reads.add(files)
        opened = open_models([*baselines, *given], settings, trust, messages)
        messages.accept(name for each in opened.calibrations[len(baselines) :] if each for name in each.accepted)
        run = stack.enter_context(start_run(data, opened.facts, settings, progress, messages, opened.calibrations))
        reads.add([*opened.paths, *run.inputs])
        request = RowRequest(Split(settings.split) if settings.split else None, settings.all_rows, settings.limit)
        scored = ScoredRows(run, request, opened.trainings, opened.calibrations)
        check_slicings(settings, scored.rows)
        predictors = opened.prepare(run, scored.rows, scored.spare, fitting=False)
        predictors = with_thresholds(run, predictors, opened.calibrations)
        predictors = with_decisions(run, predictors, opened.calibrations, judged=len(given) or 1)
        reads.add(tokenizer_folders(predictors))
        gates = checked_gates(settings, predictors[0], bool(baselines))
        check_prior(run, predictors[-1].labelling)
        scored.check_copies()
        compared = predictors[: len(baselines)], predictors[len(baselines) :]
        measured = pipeline.evaluate(
            run, *compared, scored.rows, in_sample=scored.in_sample, ensemble=settings.ensemble, passes=passes
        )
        messages.note(scored.describe())
        if (prior := measured.results.prior) and (known := opened.calibrations[-1]):
            check_drift(run, predictors[-1].name, known.deployment.prior, prior)
        judged = Variant("", "stage", [*map(Member, compared[1] if settings.ensemble else predictors[-1:])])
        drift = None if run.dataset.unlabeled is None else drift_of(run, judged, scored.rows, measured.results)
        report = replace(report_of(run, command, predictors[-1], measured, gates), drift=drift)
        return write_outputs(settings, report, measured, files, reads, figure=figure)


def _check_request(settings: Settings, models: int, pass_counts: int) -> None:
    if settings.ensemble and models < 2:
        raise InputError("--ensemble: needs two models or more. Name every member.")
    if settings.curves and not settings.ensemble and pass_counts < 2:
        raise InputError("--curves: has nothing to draw. Add --ensemble, or a sweep such as --mc-dropout 1,2,5,25.")
    if settings.changes and models < 2 and not (settings.baseline or pass_counts):
        raise InputError("--changes: compares two predictors. Add a model, --baseline or --mc-dropout.")
