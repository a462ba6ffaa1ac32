import hashlib
from pathlib import Path

import pytest

from tests.networks import ARCH, Net, save_model, save_splits


@pytest.fixture
def opening(ictool):
    save_splits(net := Net().eval(), test=2000)
    save_model(net, "model.pt", "state dict")

    def first_sentence(command, *flags):
        ictool(command, *flags, *ARCH, "--data", "spec.yaml", "--report", "r.md", "--report", "r.html")
        return Path("r.md").read_text().split("\n\n")[1]

    return first_sentence


def test_it_says_what_was_done_and_gained_and_names_both_checkpoints(opening):
    sentence = opening("calibrate", "model.pt", "--mode", "O", "-o", "new.pt")
    assert sentence.startswith(
        "**On 1,000 rows kept out of the fit, calibrating model.pt (IC-O + T) took its loss from"
    )
    assert sentence.endswith("the gain is real, and it can be shipped.**")
    for text in (Path("r.md").read_text(), Path("r.html").read_text()):
        assert text.count("expected calibration error") == text.count("Inference Calibration of the output") == 1
        assert all(hashlib.sha256(Path(name).read_bytes()).hexdigest() in text for name in ("model.pt", "new.pt"))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("calibrate", "model.pt", "--require", "nll<=0.01"), "do not ship it, since it does not meet nll"),
        (("calibrate", "model.pt", "--fit-split", "all"), "measure it on new rows"),
        (("calibrate", "model.pt", "--epochs", "3"), "before someone has read the warning below"),
        (("evaluate", "model.pt", "--require", "nll<=9"), "it meets every gate"),
        (("evaluate", "model.pt"), "no gate was set"),
        (("evaluate", "model.pt", "--baseline", "model.pt"), "no clear gain"),
    ],
)
def test_it_says_whether_to_ship(opening, arguments, advice):
    assert advice in opening(*arguments)
