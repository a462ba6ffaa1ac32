"""Write the made-up rows and tiny models that the specs beside this file use, under files/."""

import csv
import json
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from pyarrow import parquet
from safetensors.numpy import save_file
from torch import nn

FILES = Path(__file__).parent / "files"
ROWS = {"train": 400, "test": 300}
random = np.random.default_rng(0)


def save_model(name, weight, bias=0.0, before=()):
    head = nn.Linear(len(weight[0]), len(weight))
    head.weight.data = torch.tensor(np.array(weight), dtype=torch.float32)
    head.bias.data.fill_(bias)
    torch.jit.script(nn.Sequential(*before, head).eval()).save(FILES / name)


def save_csv(name, columns):
    with (FILES / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def images():
    colours, listed = ["red", "green", "blue"], {"path": [], "colour": [], "camera": []}
    for split, rows in ROWS.items():
        for row in range(rows):
            tint = 110 + 25 * np.eye(3)[row % 3] + random.normal(0, 14, 3)
            pixels = tint + random.normal(0, 8, (*random.integers(10, 16, 2), 3))
            path = Path("images", split, colours[row % 3], f"{row}.png")
            (FILES / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(FILES / path)
            if split == "test":
                for name, cell in zip(listed, (path.as_posix(), colours[row % 3], "AB"[row % 2]), strict=True):
                    listed[name].append(cell)
    save_csv("images.csv", listed)
    save_model("colours.pt", 20 * np.eye(3), before=(nn.AdaptiveAvgPool2d(1), nn.Flatten()))


def arrays():
    x = random.normal(0, 1.5, (900, 3)).astype(np.float32)
    y = (x + random.gumbel(size=x.shape)).argmax(axis=1)
    np.savez(FILES / "train.npz", x=x[:300], y=y[:300])
    torch.save({"x": torch.tensor(x[300:600]), "y": torch.tensor(y[300:600])}, FILES / "validation.pt")
    save_file({"x": x[600:], "y": y[600:]}, FILES / "test.safetensors")
    save_model("three_outputs.pt", 3 * np.eye(3))

    tags = x + random.logistic(size=x.shape) > 0
    with (FILES / "tagged.jsonl").open("w") as file:
        for (a, b, c), row in zip(x.tolist(), tags, strict=True):
            print(
                json.dumps({"a": a, "b": b, "c": c, "tags": np.array(["new", "rare", "sold"])[row].tolist()}), file=file
            )

    sizes = 2.5 * x + random.normal(size=x.shape)
    names = ("a", "b", "c", "length", "width", "height")
    parquet.write_table(pa.table(dict(zip(names, [*x.T, *sizes.T], strict=True))), FILES / "sizes.parquet")


def houses():
    for split, rows in ROWS.items():
        rooms, age, south = random.integers(1, 8, rows), random.integers(0, 60, rows), random.integers(0, 2, rows)
        price = 200_000 + 30_000 * (rooms - 4) - 800 * (age - 30) + 20_000 * south + random.normal(0, 15_000, rows)
        columns = {
            "rooms": rooms,
            "age": np.where(random.random(rows) < 0.05, "", age.astype(str)),
            "region": np.array(["north", "south"])[south],
            "price": price.round(),
            "sold": np.where(rooms - 4 + random.logistic(size=rows) > 0, "yes", "no"),
        }
        save_csv(f"houses-{split}.csv", columns)
    save_model("price.pt", [[0.5, -0.1, 0.0, 0.2]], bias=2.1)
    save_model("sold.pt", [[6.0, 0.0, 0.0]])


def reviews():
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    words = ["dull", "poor", "slow", "long", "fine", "warm", "good", "great"]
    picks = random.integers(0, len(words), (300, 5))
    sentences = [" ".join(words[pick] for pick in row) for row in picks]
    labels = ((picks - 3.5).sum(axis=1) + random.logistic(0, 2, len(picks)) > 0).astype(int)

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    with TemporaryDirectory() as pieces:  # the one way that transformers 4 and 5 share
        Path(pieces, "vocab.txt").write_text("\n".join(tokens), encoding="utf-8")
        tokenizer = BertTokenizer.from_pretrained(pieces, model_max_length=16)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    names = {0: "negative", 1: "positive"}
    model = BertForSequenceClassification(BertConfig(vocab_size=len(tokens), id2label=names, **sizes))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(30):
        optimiser.zero_grad()
        model(**tokenizer(sentences[:100], return_tensors="pt"), labels=torch.tensor(labels[:100])).loss.backward()
        optimiser.step()
    save_csv("reviews.csv", {"sentence": sentences[100:], "label": [names[label] for label in labels[100:]]})
    model.save_pretrained(FILES / "reviews-model")
    tokenizer.save_pretrained(FILES / "reviews-model")


if __name__ == "__main__":
    FILES.mkdir(exist_ok=True)
    torch.manual_seed(0)
    images()
    arrays()
    houses()
    if find_spec("transformers"):
        reviews()
