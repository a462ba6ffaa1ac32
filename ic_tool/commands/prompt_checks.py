"""What is checked and said about a prompt, its answers and its labels, before the model runs on the rows."""

import re
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ic_tool.backends.language.tokens import PROMPT, unpacked
from ic_tool.commands.preprocess import check_ignored_settings
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import Split, Task
from ic_tool.core.errors import InputError, listing
from ic_tool.core.messages import Doubt
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import TOKEN_INPUTS, Inputs, Preprocessing, by_key
from ic_tool.core.prompts import Prompt
from ic_tool.data.rows import Rows
from ic_tool.data.splits import sample
from ic_tool.fit.temperature import Obstacle
from ic_tool.integrations.prompting import PairEncoder, PromptEncoder, spelt
from ic_tool.pipeline.checks.inputs import check_unknown_share, list_unused
from ic_tool.tasks.pooling import hard_labels
from ic_tool.tasks.table import TASKS

_ROWS_FOR_THE_SHARE, _ROWS_AT_ONCE = 8, 256
_SHOWN = 60  # tokens at each end of a prompt


def labelling_of(run: Run, prompt: Prompt) -> Labelling:
    dataset = run.dataset
    if (task := run.settings.task or dataset.task) and not TASKS[Task(task)].one_class_a_row:
        raise InputError(f"--task {task}: a prompted model chooses one answer a row. Leave it out.")
    if dataset.classes and len(dataset.classes) != len(prompt.answers):
        raise InputError(
            f"--classes: lists {len(dataset.classes):,}, and there are {len(prompt.answers):,} answers. Give the label "
            "of each answer, in their order."
        )
    # It was not trained for this task: a large gain, a bias and more confidence are what is expected.
    run.messages.set_aside(Doubt.RETRAINING, Doubt.SHARES, Doubt.UNSEEN, Obstacle.CHANCE.message)
    named = replace(dataset, classes=dataset.classes or prompt.names)
    return named.labelling(outputs=len(prompt.answers), model_classes=prompt.names, task=Task.MULTICLASS)


def check_prompts(
    run: Run, name: str, known: Calibration | None, preprocessing: Preprocessing, rows: Rows, *, fitting: bool
) -> None:
    settings, prompt, recorded = run.settings, run.dataset.prompt, known and known.columns.as_prompt()
    if settings.head:
        raise InputError("--head: a prompted model's answers say which outputs are meant. Leave it out.")
    check_ignored_settings(run)
    if prompt and recorded and prompt.wording != recorded.wording:
        run.messages.doubt(
            Doubt.PREPROCESSING,
            f"{name}: was calibrated with {recorded.as_flags}, and holds only for that. For another prompt, start "
            "from the original.",
        )
    list_unused(run, rows)
    # A row that cannot be asked is refused now, and not after an hour.
    reported = [run.dataset.split(Split.TEST)] if fitting and Split.TEST in run.dataset.given and not run.limit else []
    for each in (*reported, rows):
        unknown, tokens = _count_unknown(each, preprocessing)
    check_unknown_share(run, name, unknown / max(tokens, 1))
    _note_special_tokens(run, rows, preprocessing)


def _count_unknown(rows: Rows, preprocessing: Preprocessing) -> tuple[int, int]:
    """Of the prompts' tokens; and all of those."""
    assert preprocessing.tokenizer is not None
    unknown = tokens = 0
    for batch in map(by_key, rows.batches(_ROWS_AT_ONCE, preprocessing)):
        ids = batch[PROMPT] if PROMPT in batch else batch[TOKEN_INPUTS[0]]
        unknown += int((ids == own).sum()) if (own := preprocessing.tokenizer.unknown_id) is not None else 0
        tokens += int((ids >= 0).sum())
    return unknown, tokens


def _note_special_tokens(run: Run, rows: Rows, preprocessing: Preprocessing) -> None:
    assert preprocessing.tokenizer is not None
    special = re.compile("|".join(map(re.escape, preprocessing.tokenizer.library.all_special_tokens)) or "$^")
    cells = ("\0".join(map(str, row)) for texts in rows.texts() for row in zip(*texts, strict=True))
    if found := next(((place, match[0]) for place, each in enumerate(cells) if (match := special.search(each))), None):
        run.messages.note(
            f'{rows.place(found[0])}: holds "{found[1]}", which the tokenizer reads as its special token, and not as '
            "text. So it does in production, unless that is escaped there."
        )


def has_absent_answers(run: Run, prompt: Prompt, labelling: Labelling) -> bool:
    dataset, found = run.dataset, False
    parts = [*map(dataset.split, dataset.given), *([dataset.unlabeled_rows()] if dataset.unlabeled else [])]
    for rows in parts if prompt.answer_columns else ():
        cells = (row[prompt.is_hypothesis :] for texts in rows.texts() for row in zip(*texts, strict=True))
        answers = (prompt.answers_in(dict(zip(prompt.columns, map(str, row), strict=True))) for row in cells)
        is_absent = torch.tensor([[not each for each in row] for row in answers])
        if is_absent.any() and rows.sources[0].is_labelled:
            labels = hard_labels(rows.targets(labelling))
            if len(lost := is_absent[range(len(rows)), labels].nonzero()):
                raise InputError(
                    f'{rows.place(int(lost[0]))}: its label is "{labelling.names[labels[lost[0]]]}", and that answer '
                    "is empty. Fill it in, fix the label, or remove the row."
                )
        found |= bool(is_absent.any())
    return found


def describe_prompts(
    run: Run, encoder: PromptEncoder | PairEncoder, rows: Rows, scores: Callable[[Inputs], Tensor]
) -> None:
    first, prompt = Rows(rows.sources, rows.positions[:1]), encoder.prompt
    if isinstance(encoder, PairEncoder):
        pairs = encoder.encode(next(first.texts()))[TOKEN_INPUTS[0]][0]
        tokens = next(filter(None, unpacked(pairs)))
    else:
        tokens = encoder.asked(next(first.texts()))[0].prompt
        _describe_answers(run, encoder, sample(rows, _ROWS_FOR_THE_SHARE, run.seed), scores)
        if encoder.plain.library.chat_template and not prompt.chat:
            run.messages.note(
                f"{encoder.name}: has a chat template, which is not used. If production does, add --chat."
            )
    ends = [tokens] if len(tokens) <= 2 * _SHOWN else [tokens[:_SHOWN], tokens[-_SHOWN:]]
    text = " … ".join(spelt(encoder.plain, each) for each in ends)
    run.messages.show(f"The first prompt ({first.place(0)}) has {len(tokens):,} tokens: {text}")


def _describe_answers(run: Run, encoder: PromptEncoder, rows: Rows, scores: Callable[[Inputs], Tensor]) -> None:
    logs = torch.cat([scores(batch) for batch in rows.batches(len(rows), Preprocessing(tokenizer=encoder.tokenizer))])
    own = [spelt(encoder.plain, each[:1] if encoder.first_tokens else each) for each in encoder.fixed_answers]
    how = f"{'by their first tokens' if encoder.first_tokens else 'whole'}{f' ({listing(own)})' * bool(own)}"
    run.messages.note(
        f"{encoder.name}: the answers are scored {how}, and hold {100 * float(logs.exp().sum(1).mean()):.3g}% of its "
        f"probability on {len(rows):,} rows."
    )
