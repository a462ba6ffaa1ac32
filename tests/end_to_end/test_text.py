"""Text classifiers give what transformers gives for each row alone."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.reference import draw_labels, figures, loss_and_accuracy, noted, warned, word_pieces

transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very", "not", '"', "plot"]
SIZES = {"vocab_size": len(WORDS), "initializer_range": 0.5, "num_hidden_layers": 1, "num_attention_heads": 2}
EVALUATE = ("evaluate", "model", "--json", "--data")


def tokenizer_of(words=WORDS, **settings):
    return word_pieces(words, **settings)


def sentences(count, seed=0):
    chance = random.Random(seed)
    return [" ".join(chance.choices(WORDS[5:10], k=chance.randint(3, 12))) for _ in range(count)]


def row_by_row(network, tokenizer, *columns, **settings):
    rows = (tokenizer(*row, return_tensors="pt", **settings) for row in zip(*columns, strict=True))
    with torch.no_grad():
        return torch.cat([network(**row).logits for row in rows])


def save_table(labels, **columns):
    rows = zip(*columns.values(), map(str, labels.tolist()), strict=True)
    Path("rows.tsv").write_text("\n".join(map("\t".join, [(*columns, "label"), *rows])))


@pytest.fixture
def bert():
    settings = transformers.BertConfig(hidden_size=16, intermediate_size=16, max_position_embeddings=40, **SIZES)
    network, tokenizer = transformers.BertForSequenceClassification(settings).eval(), tokenizer_of()
    network.save_pretrained("model")
    tokenizer.save_pretrained("model")
    return network, tokenizer


def test_token_ids_go_in_with_their_mask_and_without_it_draw_a_warning(ictool, bert):
    logits = row_by_row(*bert, texts := sentences(40))
    encoded, y = bert[1](texts, padding=True, return_tensors="np"), draw_labels(logits)
    np.savez("rows.npz", x=encoded["input_ids"], attention_mask=encoded["attention_mask"], y=y)
    assert loss_and_accuracy(ictool(*EVALUATE, "rows.npz")) == figures(logits, y)
    np.savez("rows.npz", input_ids=encoded["input_ids"], labels=y)
    assert "no attention_mask" in warned(ictool(*EVALUATE, "rows.npz"))


@pytest.mark.parametrize(
    ("names", "spec"),
    [(("text", "text_pair"), ""), (("premise", "hypothesis"), "text: {column: [premise, hypothesis]}")],
)
def test_both_sentences_of_a_pair_go_in(ictool, bert, names, spec):
    columns = sentences(40), sentences(40, seed=1)
    logits = row_by_row(*bert, *columns)
    save_table(y := draw_labels(logits), **dict(zip(names, columns, strict=True)))
    Path("spec.yaml").write_text(f"test: rows.tsv\n{spec}")
    assert loss_and_accuracy(ictool(*EVALUATE, "spec.yaml")) == figures(logits, y)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pad_id", [0, 4, None])
def test_padding_changes_nothing_whatever_the_model_takes_it_to_be(ictool, side, pad_id):
    settings = transformers.GPT2Config(hidden_size=16, pad_token_id=pad_id, bos_token_id=2, eos_token_id=3, **SIZES)
    network = transformers.GPT2ForSequenceClassification(settings).eval()
    tokenizer = tokenizer_of(padding_side=side, model_input_names=["input_ids", "attention_mask"])
    network.save_pretrained("model")
    tokenizer.save_pretrained("model")
    logits = row_by_row(network, tokenizer, texts := sentences(40))
    save_table(y := draw_labels(logits), text=texts)
    assert loss_and_accuracy(ictool(*EVALUATE, "rows.tsv")) == figures(logits, y)


def test_lone_quotes_in_a_tsv_merge_no_rows(ictool, bert):
    texts = [f'" {text}' if row % 9 == 0 else text for row, text in enumerate(sentences(40))]
    logits = row_by_row(*bert, texts)
    save_table(y := draw_labels(logits), text=texts)
    outcome = ictool(*EVALUATE, "rows.tsv")
    assert (outcome.json["rows"], loss_and_accuracy(outcome)) == (40, figures(logits, y))


def test_the_users_tokenizer_and_length_are_used_and_remembered(ictool, bert):
    tokenizer, texts, cut = (
        tokenizer_of([*WORDS[:5], *WORDS[:4:-1]]),
        sentences(300),
        {"max_length": 8, "truncation": True},
    )
    tokenizer.save_pretrained("own")
    save_table(y := draw_labels(row_by_row(bert[0], tokenizer, texts, **cut) / 2), text=texts)
    flags = (
        "--tokenizer",
        "own",
        "--max-length",
        8,
        "--mode",
        "T",
        "--fit-split",
        "all",
        "--prior",
        "rows",
        "--accept",
        "inputs,unseen",
    )
    outcome = ictool("calibrate", "model", "--data", "rows.tsv", *flags, "-o", "new", "--json")
    written = transformers.AutoModelForSequenceClassification.from_pretrained("new")
    expected = figures(row_by_row(written, tokenizer, texts, **cut), y)
    assert loss_and_accuracy(outcome) == expected
    assert "are cut to 8 tokens" in noted(outcome)
    assert loss_and_accuracy(ictool("evaluate", "new", "--data", "rows.tsv", "--all-rows", "--json")) == expected


def test_an_adapter_beside_whole_weights_is_refused(ictool, bert):
    save_table(torch.tensor([0, 1]), text=sentences(2))
    Path("model/adapter_config.json").write_text('{"peft_type": "LORA", "base_model_name_or_path": "model"}')
    Path("model/adapter_model.safetensors").touch()
    assert "adapter" in ictool("calibrate", "model", "--data", "rows.tsv").refusal
