import csv
import io
import json
import random
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.open_dataset import open_dataset
from tests.command import save_identity, save_linear

CLEAN = [
    ["name", "unit_size", "town", "count", "kind"],
    ['Ash, "A"; B', "1.5", "Zürich", "1200", "cat"],
    ["Bo", "-0.25", "New York", "", "dog"],
    ["Cy", "1234.5", "Zürich", "7", "dog"],
    ["Di", "2.125", "New York", "30", "cat"],
]
SETTINGS = "target: kind, features: [unit_size, town, count], missing: median"


def written(rows, separator=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def each_cell(change, rows):
    return [[change(cell) for cell in row] for row in rows]


def each_number(change, rows):
    return each_cell(lambda cell: change(cell) if re.fullmatch(r"-?\d+(\.\d+)?", cell) else cell, rows)


def with_commas(rows):
    return each_number(lambda cell: cell.replace(".", ","), rows)


SPELLINGS = {
    "semicolons": lambda rows: written(rows, ";"),
    "tabs": lambda rows: written(rows, "\t"),
    "bars": lambda rows: written(rows, "|"),
    "decimal commas": lambda rows: written(with_commas(rows), ";"),
    "quoted decimal commas": lambda rows: written(with_commas(rows)),
    "thousands": lambda rows: written(each_number(lambda cell: f"{float(cell):,}", rows)),
    "all quoted": lambda rows: written(rows, quoting=csv.QUOTE_ALL),
    "bom": lambda rows: written(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: written(rows, "\t").encode("utf-16"),
    "windows-1252": lambda rows: written(rows).encode("cp1252"),
    "crlf": lambda rows: written(rows).replace("\n", "\r\n"),
    "cr": lambda rows: written(rows).replace("\n", "\r").rstrip(),
    "blank rows": lambda rows: written([[], rows[0], [" "], *rows[1:3], [""] * len(rows[0]), *rows[3:], [], ["", ""]]),
    "title": lambda rows: "Export of 3 May, final\n\n" + written(rows),
    "padded title": lambda rows: written([["Export"] + [""] * (len(rows[0]) - 1), *rows]),
    "excel hint": lambda rows: "sep=;\n" + written(rows, ";"),
    "upper case": lambda rows: written(each_cell(str.upper, rows)),
    "some upper case": lambda rows: written([*rows[:2], *each_cell(str.upper, rows[2:3]), *rows[3:]]),
    "stray spaces": lambda rows: written(each_cell(lambda cell: f" {cell}\u00a0", rows)),
    "spaces around quotes": lambda rows: written(rows, "\x01", quoting=csv.QUOTE_ALL).replace("\x01", " , "),
    "spaced names": lambda rows: written([[name.replace("_", " ").title() for name in rows[0]], *rows[1:]]),
    "missing as NA": lambda rows: written(each_cell(lambda cell: cell or "NA", rows)),
    "other column order": lambda rows: written([row[::-1] for row in rows]),
    "pandas index": lambda rows: written([[place - 1 if place else "", *row] for place, row in enumerate(rows)]),
    "trailing separator": lambda rows: written([rows[0], *([*row, ""] for row in rows[1:])]),
    "json lines": lambda rows: "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:]),
}


def load(content, settings=SETTINGS, outputs=2):
    """The inputs, targets and ids that a table gives."""
    content = content.encode() if isinstance(content, str) else content
    name = {b"{": "rows.jsonl", b"PAR1": "rows.parquet"}.get(content[:1] if content[:1] == b"{" else content[:4])
    Path(name := name or "rows.csv").write_bytes(content)
    Path("data.yaml").write_text(f"train: {name}\ntable: {{{settings}}}")
    dataset = open_dataset("data.yaml")
    rows = dataset.split(Split.TRAIN)
    inputs = next(rows.batches(len(rows), Preprocessing()))
    return inputs.tolist(), rows.targets(dataset.labelling(outputs=outputs)).tolist(), rows.ids().tolist()


def test_the_clean_table_gives_the_right_numbers():
    inputs, targets, _ = load(written(CLEAN))
    assert inputs == [[1.5, 0, 1, 1200], [-0.25, 1, 0, 30], [1234.5, 0, 1, 7], [2.125, 1, 0, 30]]
    assert targets == [0, 1, 1, 0]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_tables_rows_and_ids(spelling):
    assert load(SPELLINGS[spelling](CLEAN)) == load(written(CLEAN))


def test_typed_parquet_gives_the_clean_tables_rows_and_ids():
    columns = {row[0]: pa.array([cell or None for cell in row[1:]]) for row in zip(*CLEAN, strict=True)}
    columns |= {name: columns[name].cast(kind) for name, kind in (("unit_size", "float32"), ("count", "int16"))}
    parquet.write_table(pa.table(columns | {"town": columns["town"].dictionary_encode()}), "typed.parquet")
    assert load(Path("typed.parquet").read_bytes()) == load(written(CLEAN))


def test_a_table_with_no_header_is_named_by_the_spec_or_by_position():
    clean, bare = load(written(CLEAN)), written(CLEAN[1:])
    named = f"{SETTINGS}, header: [{', '.join(CLEAN[0])}]"
    assert load(bare, named) == load(written(CLEAN), named) == clean
    assert load(bare, "features: [column2, column3, column4], missing: median") == clean
    with pytest.raises(InputError, match=r"has no header.*`header: \["):
        load(bare)


@pytest.mark.parametrize(
    "text",
    ["1.5,2,0\n3,4,1", "1,5;2;0\n3;4;1", "  1.5   2 0\n3 4  1 \n", "0,1,2\n1.5,2,0\n3,4,1", "Title\n1.5,2,0\n3,4,1"],
)
def test_bare_numbers_lose_no_row(text):
    assert load(text, "target: column3")[:2] == ([[1.5, 2], [3, 4]], [0, 1])


@pytest.mark.parametrize("title", ["Export, final", "2024", "By,Ann\nRows,2", "y by x,,,,"])
def test_a_title_of_any_width_is_passed_over(title):
    assert load(f"{title}\nx,y\n1,0\n2,1\n3,1\n", "target: y, features: x")[:2] == ([[1], [2], [3]], [0, 1, 1])


def test_a_label_that_spells_a_usual_name_does_not_make_its_row_a_header():
    assert load("1,y\n2,n\n3,y", "")[:2] == ([[1], [2], [3]], [1, 0, 1])


def test_lines_passed_over_where_there_is_no_header_are_reported():
    Path("rows.csv").write_text("one,\n2,0\n3,1")
    dataset = open_dataset("rows.csv")
    assert len(dataset.split(Split.TEST)) == 2
    assert "above line 2" in dataset.messages.notes[0]


def test_two_ways_to_store_an_accent_are_one_label_in_one_place():
    assert load("x,y\n1,Zoë\n2,Zoe\u0308\n3,ant", "")[1] == load("x,y\n1,Zoë\n2,Zoë\n3,ant", "")[1]


def test_a_mark_that_could_be_either_is_refused_until_the_spec_says():
    with pytest.raises(InputError, match=r'line 2: "1,234" in column "x" could hold a decimal mark or a thousands'):
        load("x;y\n1,234;0\n5;1", "")
    assert load("x;y\n1,234;0\n5;1", 'decimal: ","')[0] == [[1.234], [5]]
    assert load("x;y\n1,234;0\n5;1", 'decimal: "."')[0] == [[1234], [5]]
    assert load("x;y\n1.234;0\n0,5;1", "")[0] == [[1234], [0.5]]


def test_quotes_in_tab_separated_text_may_be_plain_characters():
    assert load('x\tnote\ty\n1\t"so good\t0\n2\tok\t1\n3\t"a" b\t1', "features: x")[0] == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("abc,c,1", 'line 8: "abc" in column "x" is not a number'),
        ("12%,c,1", 'line 8: "12%" in column "x" is not a number'),
        ("inf,c,1", 'line 8: "inf" in column "x" is not a number'),
        ('"1,5",c,1', 'line 8: "1,5" in column "x" is not a number. The decimal mark here is "."'),
        (",c,1", 'line 8: "x" is empty, as in 1 of 3 rows'),
        ("3,c,", 'line 8: the target "y" is empty'),
        ("3,c,7", "line 8: label 7 is not one of"),
        ("3,c", "line 8: the table has 3 columns, but this line has 2"),
        ("3,c,d,1", "line 8: the table has 3 columns, but this line has 4"),
        ('3,c,"1\n4,d,0', "line 8: a cell opens a quote"),
        ("Total,,1", 'line 8: "Total" starts a row of totals'),
        ("3,\0,1", "line 8: is not text"),
    ],
)
def test_a_bad_cell_is_named_by_its_line_in_the_file(last, message):
    with pytest.raises(InputError, match=re.escape(f"rows.csv, {message}")):
        load(f'Title\nx,note,y\n1.5,"two\nlines",0\n\n  \n2.5,b,1\n{last}\n', "features: [x]")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("x\n1\n2", "one column"),
        ("<!DOCTYPE html>\n<p>a,b", "HTML page"),
        (b"PK\x03\x04", "Excel"),
        ("x,X ,y\n1,2,0\n".replace("X ", "x"), '2 columns are named "x"'),
        ('{"x": 1, "y": 0}\n\n{"x": 2,', "line 3: is not valid JSON"),
        ('{"x": 1, "y": 0}\n{"x": 1, "y": 0}\n{"x": [2], "y": 1}', r'line 3: "\[2\]" in column "x"'),
        (b"PAR1 cut off", "cannot be read as Parquet"),
        ("x,y\nmale,0\nmale.,1", "line 3: .* looks like a slip"),
        ("a,b\n1,0", "which column is the target"),
    ],
)
def test_a_file_that_is_no_usable_table_says_why(content, message):
    with pytest.raises(InputError, match=message):
        load(content, "")


def test_fuzzed_tables_are_read_or_cleanly_refused():
    pieces = [*(bytes([each]) for each in b',;\t|"\n\r .-#0e\0\xff[{'), b"\xef\xbb\xbf", b"1e999", b"NA", b"null", b""]
    refused = 0
    for seed in range(500):
        chance = random.Random(seed)
        content = chance.choice(list(SPELLINGS.values()))(CLEAN)
        content = content.encode() if isinstance(content, str) else content
        for _ in range(chance.randint(1, 4)):
            place = chance.randrange(len(content) + 1)
            content = content[:place] + chance.choice(pieces) + content[place + chance.choice([0, 0, 1, 1, 9, 999]) :]
        try:
            inputs, targets, ids = load(content, chance.choice([SETTINGS, SETTINGS + ", standardize: true", ""]))
        except InputError:
            refused += 1
        else:
            assert np.isfinite(inputs).all()
            assert len(inputs) == len(targets) == len(set(ids))
    assert 200 < refused < 490


REAL = {
    "titanic.csv": ("Survived", ["Pclass", "Sex", "Age", "Fare", "Embarked"]),
    "housing.csv": ("median_house_value", ["longitude", "total_bedrooms", "median_income", "ocean_proximity"]),
}


@pytest.mark.parametrize("name", REAL)
def test_real_tables_give_scikit_learns_inputs_in_every_spelling(name, real_data, ictool):
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    target, features = REAL[name]
    header, *rows = csv.reader(real_data(name).read_text().splitlines())
    rows = rows[:: len(rows) // 891]
    parts = []
    for feature in features:
        cells = np.array([[row[header.index(feature)] or np.nan] for row in rows], dtype=object)
        if feature in ("Sex", "Embarked", "ocean_proximity"):
            steps = SimpleImputer(strategy="most_frequent"), OneHotEncoder(sparse_output=False)
        else:
            steps = SimpleImputer(strategy="median"), StandardScaler()
        parts.append(make_pipeline(*steps).fit_transform(cells))
    settings = f"target: {target}, features: {features}, missing: median, standardize: true"
    clean = load(written([header, *rows]), settings, outputs=1)
    np.testing.assert_allclose(clean[0], np.hstack(parts), atol=1e-9)

    weight = torch.randn(1, len(clean[0][0]))
    outputs, targets = torch.tensor(np.hstack(parts)) @ weight.double().T, torch.tensor(clean[1]).double()
    metrics = ictool(
        "evaluate", save_linear("m.pt", weight), "--data", "data.yaml", "--split", "train", "--json"
    ).metrics
    if name == "titanic.csv":
        assert metrics["nll"] == pytest.approx(torch.binary_cross_entropy_with_logits(outputs, targets).mean().item())
    else:
        assert metrics["e_avg"] == pytest.approx((targets - outputs).mean().item())
    for spelling, spell in SPELLINGS.items():
        assert load(spell([header, *rows]), settings, outputs=1) == clean, spelling


def random_table(chance):
    """Its rows as text, the names of its numeric columns, and the right inputs and targets for those."""
    words = ["red", "dark blue", "a, b", "c;d", 'say "hi"', "é", "x|y", "two\nlines", "", "#1", "12 Main St"]
    makers = {
        "whole": lambda: str(chance.randint(-5, 5000)),
        "real": lambda: f"{chance.uniform(-3, 3000):.{chance.choice([1, 2, 4])}f}",
        "word": lambda: chance.choice(words),
    }
    kinds = ["real", *chance.choices(list(makers), k=chance.randint(0, 4))]
    chance.shuffle(kinds)
    names = [f"{kind}_{place}" for place, kind in enumerate(kinds)]
    rows = [[*(makers[kind]() for kind in kinds), chance.choice("01")] for _ in range(chance.choice([1, 2, 5, 30]))]
    numeric = [place for place, kind in enumerate(kinds) if kind != "word"]
    truth = [[float(row[place]) for place in numeric] for row in rows], [int(row[-1]) for row in rows]
    return [[*names, "kind"], *rows], [names[place] for place in numeric], truth


def test_random_tables_in_random_spellings_are_never_misread():
    for seed in range(300):
        chance = random.Random(seed)
        rows, features, truth = random_table(chance)
        spelling = chance.choice([name for name in SPELLINGS if name != "thousands"])
        assert load(SPELLINGS[spelling](rows), f"target: kind, features: {features}")[:2] == truth, (seed, spelling)


def test_utf_16_with_no_mark_is_refused_until_its_encoding_is_given(ictool):
    Path("rows.csv").write_bytes("a,b,y\n1,0,0\n0,2,1\n".encode("utf-16-be"))
    Path("spec.yaml").write_text("test: rows.csv\ntable: {file_encoding: utf-16-be}")
    command = ("evaluate", save_identity("m.pt", 2), "--json", "--data")
    assert '"file_encoding"' in ictool(*command, "rows.csv").refusal
    assert ictool(*command, "spec.yaml").metrics["accuracy"] == 1
