"""Users' models as source code, and the figures that plain PyTorch gives for them."""

import csv
import json
import runpy
import textwrap
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

ARCH = ("--arch", "net.py:Net")


def define_net(body):
    """Writes net.py with a class Net of that body, and model.pt with its weights."""
    source = textwrap.indent(textwrap.dedent(body), "    ")
    Path("net.py").write_text(f"import torch\nfrom torch import nn\n\n\nclass Net(nn.Module):{source}")
    net = runpy.run_path("net.py", run_name="net")["Net"]().eval().requires_grad_(False)
    torch.save(net.state_dict(), "model.pt")
    return net


def draw_labels(logits):
    return torch.multinomial(logits.softmax(1), 1)[:, 0]


def figures(logits, labels):
    """To compare with `loss_and_accuracy`."""
    loss, accuracy = F.cross_entropy(logits.double(), labels), (logits.argmax(1) == labels).double().mean()
    return pytest.approx((loss.item(), accuracy.item()), rel=1e-4)


def loss_and_accuracy(outcome):
    return outcome.metrics["nll"], outcome.metrics["accuracy"]


def reported_rows():
    """The numbers of the rows, or of a table's lines, in the out.csv that --predictions wrote."""
    with Path("out.csv").open() as file:
        return torch.tensor(sorted({int(row["row"].rpartition(" ")[2]) for row in csv.DictReader(file)}))


def warned(outcome):
    """The text of the open doubts. With any, a calibration must have been stopped."""
    report = json.loads(outcome.stdout)
    assert outcome.status == bool(report["doubts"] and (report["command"] in ("calibrate", "fold") or report["gates"]))
    return " ".join(report["warnings"])


def noted(outcome):
    return " ".join(json.loads(outcome.stdout)["notes"])


def word_pieces(pieces, **settings):
    """A BERT tokenizer, in any version of transformers."""
    import transformers

    if transformers.__version__ >= "5":
        return transformers.BertTokenizer(vocab={piece: at for at, piece in enumerate(pieces)}, **settings)
    Path("vocab.txt").write_text("\n".join(pieces))
    return transformers.BertTokenizerFast("vocab.txt", **settings)
