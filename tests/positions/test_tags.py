"""Words and tags: each word is scored at its first piece."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from torch.nn import functional as F

import ic_tool
from tests.reference import draw_labels, noted, word_pieces

transformers = pytest.importorskip("transformers")

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ann", "##a", "met", "in", "rome", "##s", "#", '"', ","]
TAGS = ["O", "B-PER", "B-LOC"]
EVALUATE = "evaluate", "model", "--json", "--data"


def first_pieces(folder, sentences, **settings):
    network = transformers.AutoModelForTokenClassification.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for words in sentences:
        tokens = tokenizer(words, is_split_into_words=True, return_tensors="pt", **settings)
        owners = tokens.word_ids()
        yield network(**tokens).logits[0, [owners.index(at) for at in range(len(words)) if at in owners]]


@pytest.fixture
def corpus():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = transformers.BertConfig(
        vocab_size=len(PIECES), initializer_range=0.5, id2label=dict(enumerate(TAGS)), **sizes
    )
    transformers.BertForTokenClassification(settings).save_pretrained("model")
    word_pieces(PIECES).save_pretrained("model")
    chance, words = random.Random(0), ["Anna", "met", "in", "Romes", "#", '"', ","]
    sentences = [chance.choices(words, k=chance.randint(1, 9)) for _ in range(120)]
    return sentences, [draw_labels(each / 3) for each in first_pieces("model", sentences)]


def loss_of(folder, sentences, tags, **settings):
    logits = list(first_pieces(folder, sentences, **settings))
    labels = torch.cat([own[: len(each)] for own, each in zip(tags, logits, strict=True)])
    return pytest.approx(F.cross_entropy(torch.cat(logits), labels).item(), rel=1e-5)


def save_lines(name, sentences, tags, line="{word} {tag}", above=""):
    blocks = (
        above
        + "".join(
            line.format(at=at, word=word, tag=TAGS[tag]) + "\n"
            for at, (word, tag) in enumerate(zip(*pair, strict=True), 1)
        )
        for pair in zip(sentences, tags, strict=True)
    )
    Path(name).write_text("\n".join(blocks))
    return name


def test_every_form_of_the_corpus_gives_the_loss_of_transformers(ictool, corpus):
    sentences, tags = corpus
    numbered = [{"id": at, "tokens": words, "ner_tags": tags[at].tolist()} for at, words in enumerate(sentences)]
    named = [{"words": words, "labels": [TAGS[tag].lower() for tag in tags[at]]} for at, words in enumerate(sentences)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, named)))
    parquet.write_table(pa.Table.from_pylist(numbered), "rows.parquet")
    Path("spec.yaml").write_text("test: rows.parquet\ntext: {column: tokens, target: ner_tags}")
    columns = [
        save_lines("plain.conll", *corpus),
        save_lines("eng.txt", *corpus, "{word} NN B-NP {tag}", "-DOCSTART- -X- -X- O\n\n"),
        save_lines("universal.iob2", *corpus, "{at}\t{word}\t{tag}\t-\t-", "# sent_id = 1\n"),
    ]

    for name in ("rows.jsonl", "rows.parquet", "spec.yaml", *columns):
        outcome = ictool(*EVALUATE, name)
        assert outcome.metrics["nll"] == loss_of("model", *corpus), name
        assert (outcome.json["rows"], outcome.json["warnings"]) == (120, [])


def test_the_calibrated_folder_gives_the_reported_loss(ictool, corpus):
    outcome = ictool("calibrate", "model", "--data", save_lines("rows.conll", *corpus), "--fit-split", "all", "--json")

    assert outcome.metrics["nll"] == loss_of("model.calibrated", *corpus)
    assert outcome.json["mode"] != "none"


def test_words_past_the_maximum_length_are_counted_in_a_note(ictool, corpus):
    outcome = ictool(*EVALUATE, save_lines("rows.conll", *corpus), "--max-length", 8)

    cut = sum(map(len, corpus[0])) - outcome.json["positions"]
    assert f"{cut} words lie past the maximum length" in noted(outcome)
    assert outcome.metrics["nll"] == loss_of("model", *corpus, truncation=True, max_length=8)


def test_a_dataset_of_token_ids_may_have_rows_of_any_length(corpus):
    network = transformers.AutoModelForTokenClassification.from_pretrained("model").requires_grad_(False)
    rows = [{"input_ids": torch.randint(5, 14, (size,)), "labels": torch.randint(3, (size,))} for size in (4, 7, 7, 3)]
    for row in rows:
        row["labels"][0] = -100

    found = ic_tool.evaluate(network, rows).results[0].metrics["nll"]

    logits = torch.cat([network(row["input_ids"][None]).logits[0] for row in rows])
    assert found == pytest.approx(F.cross_entropy(logits, torch.cat([row["labels"] for row in rows])).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.jsonl",
            '{"tokens": ["in"], "tags": [0]}\n{"tokens": ["in", "met"], "tags": [0]}',
            "line 2: has 2 words and 1",
        ),
        ("a.jsonl", '{"tokens": ["in"], "tags": [0]}\n{"tokens": ["met"], "tags": [7]}', "line 2: has the label 7"),
        ("a.jsonl", '{"tokens": ["in"], "tags": [-100]}', "is ignored"),
        ("a.conll", "in O\nmet O\n\nAnna\nmet O\n", "line 4: has 1 of the 2 columns"),
        ("a.conll", "in O\nmet O\n\nAnna B-ORG\nmet O\n", 'line 4: label "B-ORG" is not among'),
    ],
)
def test_bad_tags_are_refused_by_line(ictool, corpus, name, content, words):
    Path(name).write_text(content)
    assert words in ictool(*EVALUATE, name).refusal
