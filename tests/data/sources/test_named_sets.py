import gzip
import hashlib
import os
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from math import comb
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import MNIST

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.data.open_dataset import open_dataset
from ic_tool.data.sources.poker import classify, deal

DIGITS = np.random.default_rng(0).integers(0, 256, (10, 28, 28), dtype=np.uint8)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Stands in for MNIST's mirrors, on this machine."""
    folder, resources = tmp_path / "served", []
    folder.mkdir()
    for name, _ in MNIST.resources:
        array = DIGITS if "images" in name else np.arange(10, dtype=np.uint8)
        content = gzip.compress(struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes())
        (folder / name).write_bytes(content)
        resources.append((name, hashlib.md5(content).hexdigest()))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{http.server_port}/"])
        monkeypatch.setattr(MNIST, "resources", resources)
        yield folder
        http.shutdown()


def test_a_named_set_is_downloaded_once_and_prints_nothing(server, capsys):
    open_dataset("mnist").split(Split.TEST)
    for path in server.iterdir():
        path.unlink()
    dataset = open_dataset("mnist")
    rows = dataset.split(Split.TRAIN)
    batch = next(rows.batches(10, Preprocessing(ImagePreprocessing((0,), (1,)))))
    assert torch.equal(batch[:, 0], torch.from_numpy(DIGITS) / 255)
    assert rows.targets(dataset.labelling(outputs=10)).tolist() == list(range(10))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("fault", [Path.unlink, lambda path: path.write_bytes(b"<html>")])
def test_a_set_that_cannot_be_downloaded_says_where_to_put_the_files(server, fault):
    fault(server / MNIST.resources[0][0])
    with pytest.raises(InputError) as refusal:
        open_dataset("mnist").split(Split.TEST)
    root = Path(os.environ["ICTOOL_DATA_ROOT"])
    assert f"{root / 'mnist'}/train/<class>/" in str(refusal.value)
    assert str(root / "MNIST" / "raw") in str(refusal.value)


def test_class_folders_under_the_root_need_no_download(server):
    folder = Path(os.environ["ICTOOL_DATA_ROOT"], "mnist", "test", "7")
    folder.mkdir(parents=True)
    Image.new("L", (28, 28)).save(folder / "1.png")
    assert open_dataset("mnist").split(Split.TEST).place(0) == str(folder / "1.png")


def test_poker_has_its_full_size_and_its_splits_differ():
    poker = open_dataset("poker")
    train, test = poker.split(Split.TRAIN), poker.split(Split.TEST)
    assert (len(train), len(test)) == (650_000, 200_000)
    # Hands are dealt independently, so about 650,000 × 200,000 / 311,875,200 = 417 recur.
    assert 330 < np.isin(test.ids(), train.ids()).sum() < 500


def test_hands_are_dealt_fairly_and_ranked_at_the_games_odds():
    hands = deal(400_000, seed=5)
    cards = (hands[:, 0::2] - 1) * 13 + hands[:, 1::2] - 1
    assert (np.diff(np.sort(cards)) > 0).all()
    for place in cards.T:
        assert np.abs(np.bincount(place, minlength=52) - 400_000 / 52).max() < 4.5 * np.sqrt(400_000 / 52)
    ways = np.array([1_302_540, 1_098_240, 123_552, 54_912, 10_200, 5_108, 3_744, 624, 36, 4])
    expected = 400_000 * ways / comb(52, 5)
    assert (np.abs(np.bincount(classify(hands), minlength=10) - expected) < 4 * np.sqrt(expected)).all()


def test_an_ace_is_high_or_low_but_no_straight_turns_the_corner():
    ranks = [[1, 2, 3, 4, 5], [10, 11, 12, 13, 1], [11, 12, 13, 1, 2]]
    hands = np.uint8([np.ravel([suits, each], "F") for suits in ([1] * 5, [1, 2, 1, 1, 1]) for each in ranks])
    assert classify(hands).tolist() == [8, 9, 5, 4, 4, 0]


def test_the_rules_give_every_label_of_the_uci_file(real_data):
    path = real_data("poker-hand-training-true.data")
    dataset = open_dataset(str(path))
    rows = dataset.split(Split.TEST)
    hands = next(rows.batches(len(rows), Preprocessing())).numpy().astype(np.uint8)
    assert hands.shape == (25_010, 10)
    assert classify(hands).tolist() == rows.targets(dataset.labelling(outputs=10)).tolist()
