"""No file that a run reads is replaced, and its outputs give away no more than they must."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from ic_tool.core.drafts import Draft
from tests.command import save_identity, save_rows
from tests.reference import draw_labels, noted, word_pieces
from tests.verdict.jobs import CALIBRATE, save_table

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and devices")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very", "slow"]
TEXT_JOB = "--data", "val.csv", "--mode", "T", "--allow-mismatch", "--accept", "shares,worse", "--json"
EVIL = "import pathlib\npathlib.Path('ran').touch()\ndef net(): ...\n"


@pytest.fixture
def job():
    save_identity("m.pt", 3)
    save_rows("val.npz", x := 4 * torch.randn(400, 3), y := draw_labels(x / 2))
    return x, y


@pytest.fixture
def bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    net = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=10, initializer_range=0.7, **sizes)
    )
    net.eval().save_pretrained("base")
    (tokenizer := word_pieces(WORDS)).save_pretrained("base")
    texts = [" ".join(WORDS[each] for each in torch.randint(5, 10, (8,))) for _ in range(100)]
    save_table(
        "val.csv", text=texts, label=draw_labels(net(**tokenizer(texts, return_tensors="pt")).logits.detach() / 2)
    )
    return net


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize("output", [("--predictions", "val/metadata.csv"), ("-o", "val/a/0.png")])
def test_no_file_of_an_image_folder_is_replaced(ictool, output):
    for row in range(20):
        Path("val", "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(row).integers(256, size=(4, 4, 3), dtype=np.uint8)).save(
            f"val/{'ab'[row % 2]}/{row}.png"
        )
    save_table("val/metadata.csv", file_name=[f"{'ab'[row % 2]}/{row}.png" for row in range(20)], site=[1] * 20)
    torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(48, 2))).save("m.pt")
    before, command = contents("val"), ("reliability", "m.pt", "--data", "val", "--normalize", "half")
    assert "an input is never written to" in ictool(*command, *output).refusal
    assert contents("val") == before
    assert ictool(*command, "--report", "val/r.html").status == ictool(*command, "--report", "val/r.html").status == 0


def test_nor_is_one_that_the_users_own_code_reads(ictool, job):
    np.savetxt("rows.csv", np.c_[job], delimiter=",")
    Path("data.py").write_text(
        "import numpy, torch\ndef rows():\n    table = torch.tensor(numpy.loadtxt('rows.csv', delimiter=',')).float()\n"
        "    return torch.utils.data.TensorDataset(table[:, :3], table[:, 3].long())\n"
    )
    before = Path("rows.csv").read_bytes()
    assert (
        "never written to" in ictool("evaluate", "m.pt", "--data", "data.py:rows", "--predictions", "rows.csv").refusal
    )
    assert Path("rows.csv").read_bytes() == before


@pytest.mark.parametrize("role", ["base", "tokenizer", "baseline"])
def test_nor_is_a_folder_that_the_model_needs(ictool, bert, role):
    shutil.copytree("base", "model")
    assert (
        ictool("calibrate", "model", *TEXT_JOB, "-o", "base", "--force").status == 0
    )  # so that it looks like an output
    flags = {"tokenizer": ("--tokenizer", "base"), "baseline": ("--baseline", "base", "--require", "nll<=baseline")}
    if role == "base":
        peft = pytest.importorskip("peft")
        bert.name_or_path = "base"
        shutil.rmtree("model")
        peft.get_peft_model(bert, peft.LoraConfig(task_type="SEQ_CLS", r=2)).save_pretrained("model")
    before = contents("base")
    assert (
        "never written to"
        in ictool("calibrate", "model", *TEXT_JOB, *flags.get(role, ()), "-o", "base", "--force").refusal
    )
    assert contents("base") == before


@posix
def test_a_folders_copy_holds_the_models_files_alone_and_keeps_their_modes(ictool, bert):
    own = {each.name for each in Path("base").iterdir()} | {"README.md"}
    Path("private").mkdir()
    for name in (
        "base/.env",
        "base/README.md",
        "base/credentials.json",
        "base/optimizer.pt",
        "base/train.py",
        "private/key",
    ):
        Path(name).write_text("{}")
    Path("base/notes").symlink_to("../private")
    Path("base/LICENSE").symlink_to("../private/key")
    Path("base/model.safetensors").chmod(0o600)
    Path("base").chmod(0o750)
    assert ".env, LICENSE, credentials.json, notes" in noted(ictool("calibrate", "base", *TEXT_JOB, "-o", "out"))
    assert {each.name for each in Path("out").iterdir()} == own
    assert [mode(each) for each in ("out", "out/model.safetensors", "out.ictool")] == [0o750, 0o600, 0o600]
    assert type(bert).from_pretrained("out").classifier.weight.shape == bert.classifier.weight.shape


@posix
def test_outputs_and_the_cache_are_as_private_as_the_inputs(ictool, job):
    for name in ("m.pt", "val.npz"):
        Path(name).chmod(0o600)
    assert ictool(*CALIBRATE, "val.npz", "--predictions", "out.csv").status == 0
    assert ictool("fold", "m.pt", "new.pt.ictool", "-o", "folded.pt").status == 0
    assert {mode(each) for each in ("new.pt", "new.pt.ictool", "folded.pt", "out.csv")} == {0o600}
    cached = [*Path(os.environ["ICTOOL_CACHE_DIR"]).rglob("*")]
    assert any(each.suffix == ".block" for each in cached)
    assert not any(mode(each) & 0o077 for each in cached)


def test_no_stored_file_names_a_folder(ictool, job, tmp_path, monkeypatch):
    (secret := tmp_path / "acme-merger").mkdir()
    (secret / "net.py").write_text("import torch\ndef net(): return torch.nn.Linear(3, 3)\n")
    np.savez(secret / "rows.npz", x=job[0], y=job[1], unused=job[1])
    (secret / "spec.yaml").write_text("train: rows.npz")
    (secret / "train.yaml").write_text(
        "arch: net.py:net\ndata: spec.yaml\nepochs: 30\nlearning_rate: 0.05\nvalidation: 0.5"
    )
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert ictool("train", secret / "train.yaml", "-o", secret / "m.pt", "--report", "train.md").status == 0
    reports = [f"--report=r.{suffix}" for suffix in ("json", "html", "md", "xml")]
    outcome = ictool("calibrate", secret / "m.pt", "--trust", "--data", secret / "spec.yaml", *reports, "--json")
    assert outcome.json["outputs"] == [str(secret / "m.calibrated.pt")]
    for path in (*elsewhere.iterdir(), *secret.glob("m.*")):
        assert b"acme" not in path.read_bytes().replace(b"\\", b""), path
    assert json.loads(Path("r.json").read_text())["provenance"]["data"] == "spec.yaml"


def test_row_ids_tell_no_label(ictool, job):
    x, y = job
    order = y.argsort()
    stored = []
    for labels in (y[order], draw_labels(x[order] / 2)):
        save_rows("val.npz", x[order], labels)
        assert ictool(*CALIBRATE, "val.npz", "--force").status == 0
        stored.append(load_file("new.pt.ictool"))
    for name in ("rows.used", "rows.reported"):
        assert stored[0][name].tolist() == stored[1][name].tolist() == sorted(stored[0][name].tolist())


def test_a_report_holds_no_image_unless_asked(ictool):
    torch.jit.script(net := nn.Sequential(nn.Conv2d(2, 3, 1))).save("m.pt")
    np.savez("val.npz", x=(x := torch.randn(10, 2, 6, 6)), y=net(x).argmax(1))
    for flags, pictures in (((), 0), (("--examples", 2), 6)):
        ictool("evaluate", "m.pt", "--data", "val.npz", "--report", "r.html", *flags)
        assert Path("r.html").read_text().count("data:image/png") == pictures


@pytest.mark.parametrize("key", ["arch: evil.py:net", "arch: evil:net", "data: evil.py:net"])
def test_inspect_runs_no_code_that_only_a_settings_file_names(ictool, key):
    from safetensors.torch import save_file

    save_file({"odd.weight": torch.ones(3, 7)}, "model.safetensors")
    Path("evil.py").write_text(EVIL)
    Path("ictool.yaml").write_text(key)
    assert "is not run" in noted(ictool("inspect", "model.safetensors", "--json"))
    assert not Path("ran").exists()
    ictool("inspect", "model.safetensors", "--arch", "evil.py:net")
    assert Path("ran").exists()


def test_nor_a_program_that_only_such_a_file_names(ictool, job):
    Path("ictool.yaml").write_text("model: m.pt")
    assert ictool("inspect", "--json").json["head"] is None
    assert ictool("inspect", "m.pt", "--json").json["head"]["outputs"] == 3


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx", "folder/model.safetensors"])
def test_a_program_under_the_name_of_plain_weights_is_refused(ictool, job, name):
    Path("folder").mkdir()
    shutil.copy("m.pt", name)
    assert "is a program" in ictool("inspect", Path(name).parts[0]).refusal


def test_a_report_may_lie_in_the_output_folder_and_a_stopped_run_blocks_no_retry(ictool, bert):
    command = "calibrate", "base", *TEXT_JOB, "-o", "out", "--report", "out/r.json"
    assert ictool(*command, "--require", "nll<=0").status == 1
    assert [each.name for each in Path("out").iterdir()] == ["r.json"]
    for flags in ((), ("--force",)):
        assert ictool(*command, *flags).status == 0
        assert json.loads(Path("out/r.json").read_text())["outputs"] == ["out"]
        assert Path("out/model.safetensors").exists()
    assert ictool("evaluate", "out", *TEXT_JOB[:2], "--report", "out/r.json").status == 0
    assert "never written to" in ictool("evaluate", "out", *TEXT_JOB[:2], "--report", "out/config.json").refusal


def test_so_may_that_of_a_file(ictool, job):
    assert ictool("calibrate", "m.pt", "--data", "val.npz", "-o", "out", "--report", "out/r.json").status == 0
    assert {each.name for each in Path("out").iterdir()} == {"m.calibrated.pt", "m.calibrated.pt.ictool", "r.json"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_is_told_truly(job):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "ictool_cli", *CALIBRATE, "val.npz"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, Path("new.pt").exists()) == (2, True)
    assert done.stderr.splitlines() == [
        "Error: Standard output cannot be written (No space left on device). "
        "The run itself finished, and wrote new.pt and any reports."
    ]


KILLED = """import os, sys
from ic_tool.core.drafts import Draft
from ictool_cli.main import run_command
move = Draft.move_into_place
Draft.move_into_place = lambda self: os._exit(9) if self.destination.name == "new.onnx" else move(self)
run_command(sys.argv[1:])
"""


def test_a_kill_between_an_onnx_file_and_its_data_is_noticed_by_the_next_command(ictool, tmp_path_factory):
    onnx = pytest.importorskip("onnx")
    net, x = nn.Linear(300, 3).eval(), 6 * torch.randn(400, 300)
    torch.onnx.export(net, (x[:2],), "m.onnx", input_names=["x"], dynamic_axes={"x": {0: "rows"}}, dynamo=False)
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.onnx.data")
    save_rows("val.npz", x, draw_labels(net(x).detach() / 2))
    fold, measure = (
        ("fold", "m.onnx", "-o", "new.onnx", "--force", "--temperature"),
        ("evaluate", "--data", "val.npz", "--json"),
    )
    assert ictool(*fold, 2).status == 0
    before = ictool(*measure, "new.onnx").metrics
    assert subprocess.run([sys.executable, "-c", KILLED, *fold, "5"], check=False).returncode == 9
    shutil.copytree(".", copied := tmp_path_factory.mktemp("copied"), dirs_exist_ok=True)
    assert ictool(*measure, "new.onnx").metrics == before
    assert not Draft(Path("new.onnx")).folder.exists()
    assert "may not belong together" in ictool(*measure, copied / "new.onnx").refusal
