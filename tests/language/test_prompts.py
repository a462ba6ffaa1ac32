"""How a prompt is written, tokenised and checked."""

from pathlib import Path

import pytest
import torch

from tests.command import save_linear
from tests.language.models import (
    ANSWERS,
    ASK,
    CHAT,
    PROMPT,
    SAVE,
    TEMPLATE,
    assert_predicted,
    load,
    save_job,
    save_model,
    save_rows,
    scores,
    sentences,
    tokenizer_of,
)
from tests.reference import noted, warned

TEXTS = sentences(6)


def ask(template=TEMPLATE, answers="no,yes,maybe"):
    return "evaluate", "model", "--data", "rows.csv", "--prompt", template, "--answers", answers


@pytest.fixture
def model():
    save_model("gpt2")
    save_rows({"text": TEXTS, "label": [0, 1, 2] * 2})
    return load("model")


def test_braces_and_backslashes_in_a_cell_stay_text(ictool, model):
    texts = ["the {label} film", "{text} {0} {", "good \\n }} bad"]
    save_rows({"text": texts, "label": ["no", "yes", "maybe"]})
    ictool(*ask("{{ {text} }} is "), *SAVE)
    assert_predicted(scores(model, [f"{{ {each} }} is" for each in texts]))


def test_no_space_follows_the_end_of_a_line(ictool, model):
    ictool(*ask("{text}\\n"), *SAVE)
    assert_predicted(scores(model, [f"{each}\n" for each in TEXTS], space=""))


def test_a_prompt_is_tokenised_with_its_answer(ictool, model):
    """Two line breaks are one token at the end of a text, and two before a word."""
    network, tokenizer = model
    wholes = [tokenizer(f"{each}\n\nyes").input_ids for each in TEXTS]
    assert wholes[0][:-1] != tokenizer(f"{TEXTS[0]}\n\n").input_ids
    answers = tokenizer.convert_tokens_to_ids(list(ANSWERS))
    ictool(*ask("{text}\\n\\n"), *SAVE)
    assert_predicted(
        torch.stack([network(torch.tensor([each[:-1]])).logits[0, -1, answers] for each in wholes]).double()
    )


def test_a_token_that_ends_every_text_does_not_end_the_prompt(ictool, model):
    tokenizer_of("<s> $A </s>").save_pretrained("model")
    ictool(*ask(), *SAVE)
    assert_predicted(scores(model, [PROMPT.format(each) for each in TEXTS]))


def test_chat_uses_the_template_and_is_noted_when_left_out(ictool, model):
    assert "it has none" in ictool(*ask(), "--chat").refusal
    tokenizer_of(chat_template=CHAT).save_pretrained("model")
    assert "has a chat template, which is not used" in noted(ictool(*ask(), "--json"))
    ictool(*ask(), "--chat", *SAVE)
    prompts = [f"<s>user\n{PROMPT.format(each)}</s>\n<s>assistant\n" for each in TEXTS]
    assert_predicted(scores(model, prompts, space="", special=False))


def test_the_first_prompt_is_shown_but_is_in_no_report(ictool, model):
    outcome = ictool(*ask(), "--report", "report.json", "--report", "report.html")
    assert (tokens := "|".join(model[1].tokenize(PROMPT.format(TEXTS[0])))) in "".join(outcome.stdout.split())
    assert not any(tokens[7:30] in Path(each).read_text("utf-8") for each in ("report.json", "report.html"))
    share = scores(model, [PROMPT.format(each) for each in TEXTS]).exp().sum(1).mean()
    assert f"hold {100 * share:.3g}% of its probability" in " ".join(outcome.stdout.split())


def test_a_spec_states_the_prompt_and_the_record_keeps_it_with_the_classes(ictool):
    save_model()
    prompts, _, labels = save_job(rows=60)
    save_rows({"text": sentences(60), "label": [["neg", "pos", "mixed"][each] for each in labels]})
    Path("spec.yaml").write_text(
        f"test: rows.csv\nclasses: [neg, pos, mixed]\ntext:\n  prompt: '{TEMPLATE}'\n  answers: [no, yes, maybe]\n"
    )
    assert ictool("calibrate", "model", "--data", "spec.yaml", "--mode", "vector").status == 0
    ictool("evaluate", "model.calibrated", "--data", "rows.csv", *SAVE)
    assert_predicted(scores(load("model.calibrated"), prompts))


def test_a_setting_file_states_the_prompt(ictool, model):
    Path("ictool.yaml").write_text(f"prompt: '{TEMPLATE}'\nanswers: [no, yes, maybe]\ndata: rows.csv\n")
    ictool("evaluate", "model", *SAVE)
    assert_predicted(scores(model, [PROMPT.format(each) for each in TEXTS]))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (ask()[:4], "--prompt 'Review: {sentence}"),
        (ask()[:6], "needs two answers or more"),
        (ask("{txet} is"), 'has no column "txet", which the prompt or an answer names in braces. Did you mean "text"?'),
        (ask("Is it good?"), "names no column"),
        (ask("{text} {label}"), '"label" is the label, and the model would read it'),
        (ask("{text} {answer}"), "{answer} is for an NLI model"),
        (ask(answers="no,yes"), "rows.csv, line 4: label 2 is not one of the model's classes"),
        ((*ask(), "--classes", "a,b"), "lists 2, and there are 3 answers"),
        ((*ask(), "--text", "text"), "Leave --text and --features out"),
        ((*ask(), "--max-length", 8), "rows.csv, line 2: its prompt takes"),
        ((*ask(), "--mc-dropout", 3), "--mc-dropout: is not for a model that is prompted"),
        ((*ask(), "--head", "lm_head"), "--head: a prompted model's answers"),
        ((*ask(), "--task", "multilabel"), "chooses one answer a row"),
        (("calibrate", *ask()[1:], "--batchnorm"), "--batchnorm: is not for calibrating a prompted model"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(ictool, model, arguments, said):
    assert said in ictool(*arguments).refusal


@pytest.mark.parametrize(
    ("columns", "arguments", "said"),
    [
        ({"label": ["no", "yes", "perhaps"]}, ask(), 'rows.csv, line 4: label "perhaps" is not among'),
        ({"text": ["good", "bad " * 100, "dull"]}, ask(), "rows.csv, line 3: its prompt takes 10"),
        ({"a": ["no", "yes", "no"]}, ask(answers="{a},yes,bad"), 'line 3: the answers "yes" and "yes" have the same'),
        ({"text": ["good", " ", "dull"]}, ask(), 'rows.csv, line 3: "text" is empty'),
    ],
)
def test_a_row_that_cannot_be_asked_is_refused_with_its_place(ictool, model, columns, arguments, said):
    save_rows({"text": TEXTS[:3], "label": [0, 1, 2]} | columns)
    assert said in ictool(*arguments).refusal


def test_a_classifier_takes_no_prompt_and_inspect_says_how_to_give_one(ictool, model):
    assert "model.pt is neither" in ictool("evaluate", save_linear("model.pt", torch.eye(3)), *ASK).refusal
    found = ictool("inspect", "model", "--json").json
    assert found["next_command"].endswith("--prompt PROMPT --answers A,B")
    assert not found["doubts"]


def test_guessing_is_no_doubt_but_answers_in_the_wrong_order_are(ictool):
    save_model()
    _, logits, _ = save_job(rows=400)
    two = (*ask(answers="no,yes")[1:], "--dry-run", "--json")
    save_rows({"text": sentences(400), "label": torch.randint(2, (400,)).tolist()})
    assert ictool("calibrate", *two).json["doubts"] == []
    margins = logits[:, 1] - logits[:, 0]
    save_rows(
        {
            "text": sentences(400),
            "label": (margins + 2 * margins.std() * torch.randn(400) < margins.median()).long().tolist(),
        }
    )
    assert "its answers are worse than chance" in warned(ictool("calibrate", *two))


def test_a_special_token_in_a_text_is_noted(ictool, model):
    save_rows({"text": ["good", "bad </s> film", "dull"], "label": [0, 1, 2]})
    assert 'rows.csv, line 3: holds "</s>"' in noted(ictool(*ask(), "--json"))


def test_a_model_that_looks_ahead_is_refused(ictool):
    save_model("bert")
    save_rows({"text": TEXTS, "label": [0, 1, 2] * 2})
    assert "does not predict text from left to right" in ictool(*ask()).refusal
