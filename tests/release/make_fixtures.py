"""Save what a release writes, for the tests of later ones. Run it with that release installed:

python tests/release/make_fixtures.py tests/release/VERSION
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

ROWS = 120
CODE = """import numpy as np
import torch
from torch import nn


def tabular():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Dropout(0.1), nn.Linear(6, 3))


def pictures():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 2))


def fraud():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 1))


def segmenter():
    return nn.Sequential(nn.Conv2d(2, 4, 1), nn.ReLU(), nn.Conv2d(4, 3, 1))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 3), nn.Linear(4, 3)

    def forward(self, x):
        return {"first": self.first(x), "second": self.second(x)}


def rows():
    arrays = np.load("arrays.npz")
    return torch.utils.data.TensorDataset(torch.tensor(arrays["x"]), torch.tensor(arrays["y"]))
"""
TEXTS = {
    "code_for_fixtures.py": CODE,
    "table.yaml": """version: 1
test: table.csv
task: multiclass
classes: [low, medium, high]
table:
  target: level
  features: [age, spend, region]
  categories: {region: [north, south]}
  encoding: onehot
  unknown: zeros
  missing: {age: 0}
  standardize: {mean: [0, 0], std: [1, 1]}
  separator: ","
  decimal: "."
  file_encoding: utf-8
  header: true
""",
    "images.yaml": """version: 1
test: images
images: {resize: 6, crop: 4, mean: [0.5, 0.5, 0.5], std: [0.2, 0.2, 0.2]}
""",
    "text.yaml": "version: 1\ntest: text.csv\ntext: {column: review, target: label}\n",
    "training-rows.yaml": "version: 1\ntrain: arrays.npz\n",
    "training.yaml": """version: 1
arch: code_for_fixtures.py:tabular
data: training-rows.yaml
epochs: 2
validation: 0.25
""",
    "settings.yaml": """version: 1
model: tabular.pt
data: arrays.npz
arch: code_for_fixtures.py:tabular
bins: 5
require: [nll<=5]
""",
}
TABULAR = ("tabular.pt", "--arch", "code_for_fixtures.py:tabular")
CALIBRATIONS = {
    "arrays": (*TABULAR, "--data", "arrays.npz", "--mode", "A", "--l2", "0.1"),
    "repeats": (*TABULAR, "--data", "repeats.npz", "--mode", "T"),
    "table": (*TABULAR, "--data", "table.yaml", "--mode", "O", "--l2", "0.1"),
    "dataset": (*TABULAR, "--data", "code_for_fixtures.py:rows", "--mode", "T"),
    "images": ("pictures.pt", "--arch", "code_for_fixtures.py:pictures", "--data", "images.yaml", "--mode", "T"),
    "text": ("bert", "--data", "text.yaml", "--mode", "T", "--allow-mismatch"),
}
FRAUD = ("fraud.pt", "--arch", "code_for_fixtures.py:fraud", "--data", "fraud.npz")
TWO_HEADS = ("--arch", "code_for_fixtures.py:TwoHeads", "--data", "heads.npz", "--head")
DEPLOYED = ("--group", "customer", "--sample-weight", "amount", "--prior", "0.2", "--threshold", "0.3")
FIXED = ("--mode", "O", "--l2", "0.1")
SINCE_0_2 = {
    "deployed": (*FRAUD, "--mode", "vector", "--l2", "0.1", *DEPLOYED),
    "twice": ("deployed.calibrated.pt", *FRAUD[1:], "--mode", "vector", "--l2", "0"),
    "batchnorm": ("stale.pt", *FRAUD[1:], "--mode", "T", "--batchnorm"),
    "one-head": ("heads.pt", *TWO_HEADS, "first", *FIXED),
    "two-heads": ("one-head.calibrated.pt", *TWO_HEADS, "second", *FIXED),
    "masks": ("masks.pt", "--arch", "code_for_fixtures.py:segmenter", "--data", "masks.npz", "--mode", "T"),
    "tokenizer": ("bert", "--data", "text.yaml", "--mode", "T", "--tokenizer", "bert", "--max-length", "8"),
}
MAP = ("--scores", "probabilities", "--data", "scores.npz", "--mode", "vector", "--l2", "0.1", "--threshold", "0.3")


def ictool(name, *arguments):
    command = [sys.executable, "-m", "ictool_cli", *arguments, "--json"]
    Path(f"{name}.json").write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def labels(network, x):
    return torch.multinomial((network(x) / 2).softmax(1), 1)[:, 0].numpy()


def save_tabular(network):
    network[-1].weight.data *= 15
    torch.save(network.state_dict(), "tabular.pt")
    x = torch.randn(ROWS, 4)
    np.savez("arrays.npz", x=x, y=labels(network, x), site=np.arange(ROWS) % 3)
    x = torch.randint(-1, 2, (ROWS, 4)).float()
    np.savez("repeats.npz", x=x, y=labels(network, x))
    south = torch.arange(ROWS) % 2
    x = torch.cat([torch.randn(ROWS, 2).round(decimals=2), nn.functional.one_hot(south)], 1)
    lines = [
        f"{row[0]:.2f},{row[1]:.2f},{('north', 'south')[side]},{('low', 'Medium', 'high')[label]}\n"
        for row, side, label in zip(x, south, labels(network, x), strict=True)
    ]
    Path("table.csv").write_text("".join(["age,spend,region,level\n", *lines]))


def save_pictures(network):
    torch.save(network.state_dict(), "pictures.pt")
    pixels = torch.randint(0, 256, (24, 6, 6, 3), dtype=torch.uint8)
    x = (pixels[:, 1:5, 1:5].permute(0, 3, 1, 2) / 255 - 0.5) / 0.2
    for index, label in enumerate(labels(network, 4 * x)):
        Path(f"images/class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index].numpy()).save(f"images/class{label}/{index}.png")


def save_text():
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very", "slow"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    settings = transformers.BertConfig(vocab_size=10, max_position_embeddings=16, initializer_range=0.7, **sizes)
    network = transformers.BertForSequenceClassification(settings).eval()
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    network.save_pretrained("bert")
    tokenizer.save_pretrained("bert")
    texts = [" ".join(words[each] for each in torch.randint(5, 10, (5 + row % 6,))) for row in range(60)]
    chosen = labels(lambda _: network(**tokenizer(texts, padding=True, return_tensors="pt")).logits, None)
    lines = [f"{text},{label}\n" for text, label in zip(texts, chosen, strict=True)]
    Path("text.csv").write_text("".join(["review,label\n", *lines]))


def save_fraud(network):
    network[-1].weight.data *= 12
    torch.save(network.state_dict(), "fraud.pt")
    x = torch.randn(5 * ROWS, 4)
    y = torch.bernoulli((network(x)[:, 0] / 2).sigmoid())
    np.savez("fraud.npz", x=x, y=y, customer=np.arange(len(x)) // 3, amount=torch.rand(len(x)) + 0.5)
    np.savez("scores.npz", probabilities=network(x).double().sigmoid()[:, 0], y=y)
    network[1].running_mean += torch.randn(6)
    torch.save(network.state_dict(), "stale.pt")


def save_two_heads(network):
    network.first.weight.data *= 10
    network.second.weight.data = 0.8 * network.first.weight.data
    torch.save(network.state_dict(), "heads.pt")
    x = torch.randn(ROWS, 4)
    np.savez("heads.npz", x=x, y=labels(network.first, x))


def save_masks(network):
    network[-1].weight.data *= 15
    torch.save(network.state_dict(), "masks.pt")
    x = torch.randn(40, 2, 4, 4)
    y = torch.distributions.Categorical(logits=network(x).movedim(1, -1) / 2).sample()
    np.savez("masks.npz", x=x, y=y)


def main(folder):
    from ic_tool.models.concrete_dropout import ConcreteDropout

    Path(folder).mkdir()
    os.chdir(folder)
    for name, text in TEXTS.items():
        Path(name).write_text(text)
    code = {}
    exec(CODE, code)
    torch.manual_seed(0)
    with torch.no_grad():
        save_tabular(code["tabular"]().eval())
        save_pictures(code["pictures"]().eval())
        save_text()
        save_fraud(code["fraud"]().eval())
        save_two_heads(code["TwoHeads"]())
        save_masks(code["segmenter"]())
    torch.save(nn.Sequential(nn.Linear(4, 6), nn.ReLU(), ConcreteDropout(nn.Linear(6, 3))), "concrete.pt")
    for name, arguments in (CALIBRATIONS | SINCE_0_2).items():
        ictool(name, "calibrate", *arguments, "--no-cache", "-o", f"{name}.calibrated{Path(arguments[0]).suffix}")
    ictool("map", "calibrate", *MAP, "-o", "map.ictool")
    ictool("settings", "evaluate", "--config", "settings.yaml", "--by", "site", "--no-cache")
    ictool("concrete", "evaluate", "concrete.pt", "--data", "arrays.npz", "--no-cache")
    ictool("training", "train", "training.yaml", "-o", "trained.pt")
    ictool("inspect", "inspect", *TABULAR)


if __name__ == "__main__":
    main(sys.argv[1])
