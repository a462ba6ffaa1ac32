"""Tags are matched by name, in the model's scheme, from any layout of CoNLL file."""

import json
import random
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tests.reference import noted, warned, word_pieces

transformers = pytest.importorskip("transformers")

# Each phrase with its tags in IOB2, IOB1, BIOES, BILOU and IO.
SCHEMES = ("IOB2", "IOB1", "BIOES", "BILOU", "IO")
PHRASES = {
    "ann": ("B-PER", "I-PER", "S-PER", "U-PER", "I-PER"),
    "bo van dam": (
        "B-PER I-PER I-PER",
        "I-PER I-PER I-PER",
        "B-PER I-PER E-PER",
        "B-PER I-PER L-PER",
        "I-PER I-PER I-PER",
    ),
    "new york": ("B-LOC I-LOC", "I-LOC I-LOC", "B-LOC E-LOC", "B-LOC L-LOC", "I-LOC I-LOC"),
    "rome italy": ("B-LOC B-LOC", "I-LOC B-LOC", "S-LOC S-LOC", "U-LOC U-LOC", "I-LOC I-LOC"),
}
FILLERS = ["met", "in", "#"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *" ".join(PHRASES).split()]
EVALUATE = "evaluate", "model", "--json", "--data"


def corpus(scheme, count=60):
    chance, sentences = random.Random(0), []
    for _ in range(count):
        sentences.append([])
        for phrase in chance.choices([*PHRASES], k=chance.randint(1, 4)):
            tags = PHRASES[phrase][SCHEMES.index(scheme)].split()
            sentences[-1] += [(chance.choice(FILLERS), "O"), *zip(phrase.split(), tags, strict=True)]
    return sentences


def save_tagger(sentences, names=None, size=6.0):
    """It gives each word its tag, as a model does that was trained on these."""
    tags = dict(pair for sentence in sentences for pair in sentence)
    names = names or sorted({*tags.values(), *(["B-PER"] if "B-LOC" in tags.values() else [])})
    sizes = {"hidden_size": 16, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(PIECES), id2label=dict(enumerate(names)), **sizes)
    network = transformers.BertForTokenClassification(config).requires_grad_(False)
    network.bert.embeddings.word_embeddings.weight.copy_(torch.eye(len(PIECES), 16))
    for word, tag in tags.items():
        network.classifier.weight[names.index(tag), PIECES.index(word)] += size / 4
    network.save_pretrained("model")
    word_pieces(PIECES).save_pretrained("model")
    return names


def loss_of(sentences, folder="model"):
    """As transformers computes it. Each word is one piece, and one whose tag is None counts for nothing."""
    network = transformers.AutoModelForTokenClassification.from_pretrained(folder).requires_grad_(False)
    numbers = {name: number for number, name in network.config.id2label.items()} | {None: -100}
    ids = ([2, *(PIECES.index(word) for word, _ in sentence), 3] for sentence in sentences)
    logits = torch.cat([network(torch.tensor([each])).logits[0, 1:-1] for each in ids])
    labels = torch.tensor([numbers[tag] for sentence in sentences for _, tag in sentence])
    return pytest.approx(F.cross_entropy(logits, labels).item(), rel=1e-4)


def conll(sentences, line="{word} {tag}", above=""):
    return "\n".join(
        above + "".join(line.format(at=at, word=word, tag=tag) + "\n" for at, (word, tag) in enumerate(sentence, 1))
        for sentence in sentences
    )


def save(text, name="test.conll", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


@pytest.mark.parametrize("own", SCHEMES[:4])
@pytest.mark.parametrize("models", SCHEMES)
def test_tags_are_converted_to_the_models_scheme(ictool, own, models):
    save_tagger(corpus(models))

    outcome = ictool(*EVALUATE, save(conll(corpus(own))))

    assert (outcome.metrics["nll"], warned(outcome)) == (loss_of(corpus(models)), "")
    assert (f"are in {own}, and are converted to the model's {models}" in noted(outcome)) == (own != models)


def test_a_tagger_with_no_b_for_some_kind_has_iob1(ictool):
    save_tagger(corpus("IOB1"), ["O", "I-PER", "I-LOC", "B-LOC"])
    assert ictool(*EVALUATE, save(conll(corpus("IOB2")))).metrics["nll"] == loss_of(corpus("IOB1"))


def test_a_model_that_is_calibrated_on_iob1_keeps_its_b_tags(ictool):
    save_tagger(corpus("IOB2"), size=3)

    outcome = ictool("calibrate", "model", "--data", save(conll(corpus("IOB1"))), "--fit-split", "all", "--json")

    assert outcome.metrics["accuracy"] == 1
    assert outcome.metrics["nll"] == pytest.approx(loss_of(corpus("IOB2"), "model.calibrated").expected, abs=1e-5)


def test_a_model_that_does_not_show_its_scheme_is_a_doubt(ictool):
    save_tagger(corpus("IOB1"), size=1.5)

    assert "whether it was trained on IOB2 or on IOB1" in warned(ictool(*EVALUATE, save(conll(corpus("IOB2")))))
    outcome = ictool(*EVALUATE, save(conll(corpus("IOB1"))), "--accept", "labels")
    assert outcome.metrics["nll"] == loss_of(corpus("IOB1"))


def test_tags_in_two_schemes_are_a_doubt_and_a_slip_is_taken_as_written(ictool):
    save_tagger(corpus("IOB2"))
    mixed, slipped = (corpus("IOB2")[:cut] + corpus("IOB1")[cut:] for cut in (30, 59))

    assert "follow no one scheme" in warned(ictool(*EVALUATE, save(conll(mixed))))
    outcome = ictool(*EVALUATE, save(conll(slipped)))
    assert (outcome.metrics["nll"], warned(outcome)) == (loss_of(slipped), "")


@pytest.mark.parametrize(("none", "flags"), [(-1, ()), (-100, ()), (255, ("--ignore", 255))])
@pytest.mark.parametrize("scheme", ["IOB2", "IOB1"])
def test_a_list_of_class_labels_with_an_untagged_word_is_matched_by_name(ictool, none, flags, scheme):
    datasets = pytest.importorskip("datasets")
    names, sentences = save_tagger(right := corpus("IOB2"))[::-1], corpus(scheme)
    tags = [[names.index(tag) for _, tag in sentence] for sentence in sentences]
    tags[0][0], right[0][0] = none, (right[0][0][0], None)
    rows = datasets.Dataset.from_dict({"tokens": [[word for word, _ in each] for each in sentences], "ner_tags": tags})
    rows.info.features["ner_tags"] = datasets.Sequence(datasets.ClassLabel(names=names))
    rows.save_to_disk("set")

    if flags:
        assert "row 0: tag 255 is not one of the data's own" in ictool(*EVALUATE, "set").refusal
    assert ictool(*EVALUATE, "set", *flags).metrics["nll"] == loss_of(right)


def test_named_tags_may_have_a_word_with_none(ictool):
    save_tagger(sentences := corpus("IOB2"))
    sentences[0][0] = sentences[0][0][0], None
    rows = [{"tokens": [word for word, _ in each], "tags": [tag or "-100" for _, tag in each]} for each in sentences]

    assert ictool(*EVALUATE, save("\n".join(map(json.dumps, rows)), "a.jsonl")).metrics["nll"] == loss_of(sentences)


def parts_of_speech():
    return [[(word, "X" if tag == "O" else "PROPN") for word, tag in each] for each in corpus("IOB2")]


UNIVERSAL = "{at}\t{word}\t_\t{tag}\tNN\t_\t0\troot\t_\t_"
LAYOUTS = {
    "a contraction first": (UNIVERSAL, "# text = a\tb\n1-2\tdu" + "\t_" * 8 + "\n", "a.conllu"),
    "a word left out first": (UNIVERSAL, "# newpar\n0.1\tis" + "\t_" * 8 + "\n", "a.conllu"),
    "the fifth column": ("{at}\t{word}\t_\tNN\t{tag}\t_\t0\troot\t_\t_", "", "a.conllu"),
    "named columns": ("{tag}\t{word}\t_", "# global.columns = UPOS FORM MISC\n", "a.conllu"),
    "# as a word": ("{word} {tag}", "", "a.conll"),
    "comments beside it": ("{word} {tag}", "# newdoc\n# id 7\tdomain=en\n", "a.conll"),
    "a document with no empty line": ("{word} {tag} B-NP O", "-DOCSTART- -X- -X- O\n", "a.conll"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_every_word_with_the_models_tags(ictool, layout):
    save_tagger(sentences := parts_of_speech())
    line, above, name = LAYOUTS[layout]

    outcome = ictool(*EVALUATE, save(conll(sentences, line, above), name))

    assert (outcome.metrics["nll"], outcome.json["positions"]) == (loss_of(sentences), sum(map(len, sentences)))


def test_two_columns_of_the_models_tags_are_a_doubt_until_one_is_named(ictool):
    save_tagger(sentences := corpus("IOB2"))
    name = save(conll(sentences, "{word} {tag} B-PER"))

    assert "columns 2, 3 each hold the model's tags" in warned(ictool(*EVALUATE, name))
    outcome = ictool(*EVALUATE, name, "--target", "column2")
    assert (outcome.metrics["nll"], warned(outcome)) == (loss_of(sentences), "")


def test_a_txt_file_is_known_by_its_layout_in_utf_16_too(ictool):
    save_tagger(sentences := corpus("IOB2"))
    assert ictool(*EVALUATE, save(conll(sentences), "a.txt", "utf-16")).metrics["nll"] == loss_of(sentences)


def test_a_word_in_an_assumed_encoding_is_a_doubt(ictool):
    save_tagger(sentences := corpus("IOB2"))
    name = save(conll(sentences).replace("met", "mét"), encoding="cp1252")
    Path("spec.yaml").write_text(f"test: {name}\ntable: {{file_encoding: cp1252}}")

    assert 'Column "tokens" then has "mét"' in warned(ictool(*EVALUATE, name))
    outcome = ictool(*EVALUATE, "spec.yaml")
    assert (outcome.metrics["nll"], warned(outcome)) == (loss_of(sentences), "")
