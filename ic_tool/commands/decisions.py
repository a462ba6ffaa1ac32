"""`--decide`: whether the rule suits the model, and which thresholds each model is judged at."""

from collections.abc import Sequence
from dataclasses import replace

from ic_tool.commands.run import Run
from ic_tool.commands.settings import Settings
from ic_tool.core.calibration import Calibration
from ic_tool.core.decision import Decision
from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.predictions import Labelling
from ic_tool.pipeline.predictor import Predictor
from ic_tool.rules.cost import cheapest_threshold
from ic_tool.rules.table import RULES
from ic_tool.tasks.table import task_of


def check_rule(settings: Settings) -> None:
    """Before a model is loaded."""
    if (goal := settings.parsed("decide")) is None:
        return
    if goal.rule not in RULES:
        raise InputError(f'--decide "{goal.rule[:60]}": is not a rule. {suggestion(goal.rule, RULES)}')
    if fault := RULES[goal.rule].fault_in(goal.level):
        raise InputError(f"--decide {goal}: {fault}")


def with_decisions(
    run: Run,
    predictors: Sequence[Predictor],
    calibrations: Sequence[Calibration | None],
    *,
    judged: int = 0,
) -> list[Predictor]:
    """The last `judged` are measured or used as they are, so they need thresholds. Those before are baselines."""
    if (goal := run.goal) is None:
        return list(predictors)
    _require_suited(goal, predictors[0].name, predictors[0].labelling)
    found, members = [], judged if run.settings.ensemble else 1
    for place, (predictor, known) in enumerate(zip(predictors, calibrations, strict=True)):
        own, is_judged = known and known.decision, place >= len(predictors) - judged
        is_stated_cost = run.settings.decide and not RULES[goal.rule].promised
        if not (is_judged or is_stated_cost) and (deployed := _deployed(goal, known)):
            run.messages.note(f"{predictor.name}: decides at its own recorded threshold.")
            own = deployed
        elif not RULES[goal.rule].promised:
            own = replace(goal, thresholds=(cheapest_threshold(goal.level),), members=members if is_judged else 1)
        elif not own or own.unset != goal:
            own = goal
        is_moved = run.settings.threshold not in (None, known and known.deployment.threshold)
        if judged and is_moved and RULES[goal.rule].is_yes_or_no:
            assert predictor.threshold is not None
            if not RULES[goal.rule].promised:
                own = replace(own, thresholds=(predictor.threshold,))
            elif own.thresholds:
                run.messages.note(f"{predictor.name}: is judged at --threshold, and not by its rule {goal}.")
                own = goal
        elif is_judged and own.thresholds and own.members != members:
            whose = f"an ensemble of {own.members}. Give all its members, with" if own.members > 1 else "it alone. Drop"
            run.messages.note(
                f"{predictor.name}: its rule {goal} is not used, since it was set for {whose} --ensemble."
            )
        elif is_judged and not own.thresholds and run.settings.decide:
            raise InputError(
                f"--decide {goal}: {predictor.name} has no threshold for that, and one that is set on the rows that "
                f"judge it promises nothing. Set it with `ictool calibrate --decide {goal}`."
            )
        found.append(replace(predictor, decision=own))
    return found


def _deployed(goal: Decision, known: Calibration | None) -> Decision | None:
    """A baseline's own thresholds, where it has some for another goal that decides alike."""
    if known and known.decision and known.decision.unset != goal:
        is_alike = RULES[goal.rule].decides_like(RULES[known.decision.rule])
        return replace(known.decision, rule=goal.rule, level=goal.level) if is_alike else None
    is_by_threshold = known and known.threshold and not known.decision and RULES[goal.rule].is_yes_or_no
    return replace(goal, thresholds=(known.threshold,)) if known and known.threshold and is_by_threshold else None


def _require_suited(goal: Decision, name: str, labelling: Labelling) -> None:
    task, rule = task_of(labelling), RULES[goal.rule]
    if not task.has_classes:
        remedy = "For intervals, train quantiles and pass --loss quantile:LEVELS."
        raise InputError(f"--decide {goal}: is for classifiers, and {name} is a regression. {remedy}")
    if not task.one_class_a_row and not rule.suits_labels:
        raise InputError(f"--decide {goal}: is for one class a row, and {name} is multilabel. Use recall=LEVEL.")
    if task.one_class_a_row and rule.is_yes_or_no and not task.has_positive_class(labelling):
        raise InputError(
            f"--decide {goal}: is for two classes or multilabel, and {name} has {len(labelling.names):,} classes. "
            "Use class-coverage=LEVEL or error=LEVEL."
        )
