"""Revisions on the hub, and adapters as AutoPeftModel loads them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.end_to_end.test_text import WORDS, row_by_row, save_table, sentences, tokenizer_of
from tests.loading.test_hugging_face import REFIT, Classifier, hub, save_adapter, save_bert, save_labelled  # noqa: F401
from tests.reference import draw_labels, figures, loss_and_accuracy

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

REPOSITORY = Path("cache/models--acme--tiny")


@pytest.fixture
def second(hub):  # noqa: F811
    """Other weights, under the tag v2."""
    (REPOSITORY / "refs/v2").write_text("b" * 40)
    return save_bert(REPOSITORY / "snapshots" / ("b" * 40))


def edit_adapter(**changes):
    path = Path("adapter/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_hub_name_may_have_a_revision(ictool, second):
    texts, y = save_labelled(second)
    expected = figures(row_by_row(second, tokenizer_of(), texts), y)
    for name in ("acme/tiny@v2", f"acme/tiny@{'b' * 40}"):
        assert loss_and_accuracy(ictool("evaluate", name, *REFIT[:2], "--json")) == expected
    assert ictool("inspect", "acme/tiny@v2", "--json").json["next_command"].startswith("ictool calibrate acme/tiny@v2 ")
    assert ictool("calibrate", "acme/tiny@v2", *REFIT).json["outputs"] == ["tiny@v2.calibrated"]
    assert "acme/tiny@v3: is no file or folder" in ictool("inspect", "acme/tiny@v3").refusal


def test_an_adapter_runs_on_the_revision_of_its_base_that_it_names(ictool, second):
    adapted, _ = save_adapter(second, task_type="SEQ_CLS")
    edit_adapter(base_model_name_or_path="acme/tiny", revision="v2")
    texts, y = save_labelled(adapted)
    expected = figures(row_by_row(adapted, tokenizer_of(), texts), y)
    assert loss_and_accuracy(ictool("evaluate", "adapter", *REFIT[:2], "--json")) == expected

    edit_adapter(revision="gone")
    assert "--arch-arg base=" in ictool("evaluate", "adapter", *REFIT[:2]).refusal
    outcome = ictool("evaluate", "adapter", *REFIT[:2], "--arch-arg", "base=acme/tiny@v2", "--json")
    assert loss_and_accuracy(outcome) == expected


def save_grown(added, saves_embeddings, **resizing):
    save_bert("base")
    base, tokenizer = Classifier.from_pretrained("base"), tokenizer_of()
    tokenizer.add_special_tokens(added)
    base.resize_token_embeddings(len(tokenizer), **resizing)
    adapted, _ = save_adapter(base, task_type="SEQ_CLS")
    adapted.save_pretrained("adapter", save_embedding_layers=saves_embeddings)
    tokenizer.save_pretrained("adapter")
    return adapted, tokenizer


@pytest.mark.parametrize("saves_embeddings", [True, False])
def test_an_adapter_may_add_a_padding_token(ictool, saves_embeddings):
    adapted, tokenizer = save_grown({"pad_token": "<new pad>"}, saves_embeddings)
    texts, y = save_labelled(adapted)
    outcome = ictool("calibrate", "adapter", *REFIT)
    written = peft.AutoPeftModelForSequenceClassification.from_pretrained("adapter.calibrated")
    assert loss_and_accuracy(outcome) == figures(row_by_row(written, tokenizer, texts), y)


@pytest.mark.parametrize("saves_embeddings", [True, False])
def test_an_adapter_may_add_words(ictool, saves_embeddings):
    adapted, tokenizer = save_grown({"additional_special_tokens": ["<url>"]}, saves_embeddings, pad_to_multiple_of=8)
    logits = row_by_row(adapted, tokenizer, texts := [f"<url> {each}" for each in sentences(20)])
    save_table(y := draw_labels(logits), text=texts)
    outcome = ictool("evaluate", "adapter", *REFIT[:2], "--json")
    assert loss_and_accuracy(outcome) == figures(logits, y)


@pytest.mark.parametrize("name", ["BertweetTokenizer", "RoCBertTokenizer"])
def test_every_file_of_a_tokenizer_is_fetched_and_written(ictool, monkeypatch, name):
    import huggingface_hub
    from huggingface_hub.utils import filter_repo_objects

    from tests.libraries.tiny_models import tiny_model
    from tests.libraries.tiny_tokenizers import tiny_tokenizer

    def download(name, revision, **patterns):
        Path("fetched").mkdir(exist_ok=True)
        for file in filter_repo_objects([each.name for each in Path("served").iterdir()], **patterns):
            shutil.copy(Path("served", file), "fetched")
        return "fetched"

    (tokenizer := tiny_tokenizer(name)).save_pretrained("served")
    kind = ("RoCBert", "roc_bert") if name.startswith("RoC") else ("Roberta", "roberta")
    network = tiny_model(f"{kind[0]}ForSequenceClassification", kind[1], vocab_size=len(tokenizer))
    network.save_pretrained("served")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    save_table(y := torch.arange(30) % 3, text=(texts := [f"{WORDS[5]} {each}" for each in sentences(30)]))

    outcome = ictool("calibrate", "acme/tweets", *REFIT, "--no-temperature", "--accept", "unseen,worse", "-o", "new")

    written = Classifier.from_pretrained("new"), transformers.AutoTokenizer.from_pretrained("new")
    assert loss_and_accuracy(outcome) == figures(row_by_row(*written, texts), y)
