"""The columns that a prompt and its answers are filled from."""

from ic_tool.core.errors import InputError, suggestion
from ic_tool.core.prompts import ANSWER, Prompt
from ic_tool.data.spec import Spec
from ic_tool.data.tables.roles import USUAL_TEXTS, Roles
from ic_tool.data.tables.table import DataTable
from ic_tool.tasks.labels import name_key

USUAL_ANSWERS = ("answer", "answerkey", "answer key")  # as question sets call their label


def prompt_roles(table: DataTable, spec: Spec, prompt: Prompt, targets: tuple[str, ...]) -> Roles:
    for name in (name for name in prompt.columns if not table.has(name)):
        raise InputError(
            f'{table.name}: has no column "{name}", which the prompt or an answer names in braces. '
            f"{suggestion(name, filter(None, table.names))} For a brace that is text, write it twice."
        )
    stated = (spec.text and spec.text.column) or ()
    if spec.table.features or spec.table.inputs or (stated and not prompt.is_hypothesis):
        raise InputError(f"{table.name}: the prompt names its columns, in braces. Leave --text and --features out.")
    texts = (*_premise(table, stated), *prompt.columns) if prompt.is_hypothesis else prompt.columns
    if not texts:
        raise InputError(
            "--prompt: names no column, so every row would get the same. Put one between two braces: {text}."
        )
    if shared := [name for name in texts if table.index(name) in map(table.index, filter(table.has, targets))]:
        raise InputError(f'{table.name}: "{shared[0]}" is the label, and the model would read it. Check --target.')
    return Roles(targets, texts=texts)


def _premise(table: DataTable, stated: tuple[str, ...]) -> tuple[str, ...]:
    names = stated or tuple(name.strip() for name in table.names if name_key(name) in USUAL_TEXTS)
    if len(names) != 1:
        raise InputError(
            f"{table.name}: a prompt with {{{ANSWER}}} is the hypothesis of an NLI model. Name the one column that is "
            "its premise with --text."
        )
    return names
