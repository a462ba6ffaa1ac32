"""Bytes become text in the documented encodings alone, and an assumed one is a doubt only where it matters."""

from pathlib import Path

import pytest
import torch
from bs4 import dammit

from tests.command import save_identity
from tests.reference import figures, loss_and_accuracy, noted, warned

TABLE = "a,b,label,remark\n2,0,{0},{2}\n0,1,{1},ok\n1,3,{0},{2}\n"
RIGHT = figures(torch.tensor([[2.0, 0], [0, 1], [1, 3]]), torch.tensor([0, 1, 0]))


@pytest.fixture
def evaluate(ictool, monkeypatch):
    def guesser(_):
        pytest.fail("whichever of chardet and its like is installed would decide")

    monkeypatch.setattr(dammit, "_chardet_dammit", guesser)

    def run(content, encoding=None, table="features: [a, b]"):
        Path("rows.csv").write_bytes(content)
        Path("spec.yaml").write_text(f"test: rows.csv\ntable: {{{table}, file_encoding: {encoding or 'null'}}}")
        return ictool("evaluate", save_identity("model.pt", 2), "--data", "spec.yaml", "--json")

    return run


@pytest.mark.parametrize(("mark", "encoding"), [(b"", None), (b"", "utf-8"), (b"\xef\xbb\xbf", None)])
def test_a_cut_off_character_is_refused_by_its_line_until_it_is_fixed(evaluate, mark, encoding):
    whole = mark + TABLE.format("あ", "い", "あ").encode()

    assert "line 4: is not UTF-8. If a character there is cut off" in evaluate(whole[:-2], encoding).refusal
    assert loss_and_accuracy(evaluate(whole, encoding)) == RIGHT


def test_a_cut_off_character_that_passes_for_windows_1252_is_a_doubt_with_its_line(evaluate):
    cut = TABLE.format("café", "thé", "é").encode()[:-2]

    assert 'line 4 is not UTF-8, so the whole file is read as Windows-1252. Column "label" then has "cafÃ©"' in warned(
        evaluate(cut)
    )
    assert "line 4: is not UTF-8" in evaluate(cut, "utf-8").refusal


def test_an_assumed_encoding_that_decides_a_label_is_a_doubt_until_the_spec_names_it(evaluate):
    content = TABLE.format("café", "thé", "ok").encode("cp1252")

    assert "file_encoding" in warned(evaluate(content))
    outcome = evaluate(content, "cp1252")
    assert (loss_and_accuracy(outcome), warned(outcome)) == (RIGHT, "")


def test_an_assumed_encoding_that_decides_a_category_is_a_doubt(evaluate):
    table = 'features: [remark], categories: {remark: [ok, "\\u00e9"]}'
    assert 'Column "remark"' in warned(evaluate(TABLE.format(0, 1, "é").encode("cp1252"), table=table))


def test_an_assumed_encoding_that_decides_nothing_is_a_note(evaluate):
    outcome = evaluate(TABLE.format("cat", "dog", "très").replace("\n2,", "\n2 €,").encode("cp1252"))

    assert (loss_and_accuracy(outcome), warned(outcome)) == (RIGHT, "")
    assert "read as Windows-1252" in noted(outcome)


def test_another_encoding_is_refused_until_the_spec_names_it(evaluate):
    content = TABLE.format("あ", "い", "。").encode("shift_jis")

    assert '"file_encoding"' in evaluate(content).refusal
    assert loss_and_accuracy(evaluate(content, "shift_jis")) == RIGHT


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_outranks_the_spec(evaluate, encoding):
    outcome = evaluate(TABLE.format("café", "thé", "ok").encode(encoding), "cp1252")
    assert (loss_and_accuracy(outcome), "(café, thé)" in noted(outcome)) == (RIGHT, True)
