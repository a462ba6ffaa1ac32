"""Three published models, from their own files, through `calibrate` and back into their own libraries.

    python -m benchmarks.downloaded_models [--images 200] [NAME...]

It needs the timm and transformers extras, the Hugging Face hub, and CIFAR-10 as class folders under ICTOOL_DATA_ROOT.
The image models keep their backbones, and get a new head that is trained here on CIFAR-10's training images. The
sentences were written and labelled by a language model: they exercise the path, and are no benchmark of sentiment.
"""

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

SENTENCES = Path(__file__).with_name("model_labelled_sentences.csv")
Predict = Callable[[Path], Tensor]  # from a model folder to its logits on the test rows, without ictool


def download(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*"))


def sample_cifar(work: Path, images: int) -> dict[str, tuple[list[Image.Image], Tensor]]:
    """Class folders of training, validation and test images, none in two of them."""
    root, splits = Path(os.environ["ICTOOL_DATA_ROOT"], "cifar10"), {}
    for split, source, start in (("train", "train", 0), ("val", "test", 0), ("test", "test", images // 10)):
        pictures, labels = [], []
        for label, folder in enumerate(sorted((root / source).iterdir())):
            (work / "data" / split / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[start : start + images // 10]:
                shutil.copy(file, work / "data" / split / folder.name)
                pictures.append(Image.open(file).convert("RGB"))
                labels.append(label)
        splits[split] = pictures, torch.tensor(labels)
    return splits


def in_batches(run: Callable[[Sequence], Tensor], rows: Sequence) -> Tensor:
    with torch.no_grad():
        return torch.cat([run(rows[start : start + 8]) for start in range(0, len(rows), 8)])


def trained_head(features: Tensor, labels: Tensor) -> nn.Linear:
    head = nn.Linear(features.shape[1], 10)
    optimiser = torch.optim.Adam(head.parameters(), lr=0.01)
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(features), labels).backward()
        optimiser.step()
    return head


def timm_resnet(work: Path, images: int) -> tuple[Path, Path, Predict, Tensor]:
    splits = sample_cifar(work, images)

    def outputs(network: nn.Module, split: str) -> Tensor:
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return in_batches(lambda batch: network.eval()(torch.stack(list(map(transform, batch)))), splits[split][0])

    network = timm.create_model(f"local-dir:{download('timm/resnet18.a1_in1k')}", pretrained=True, num_classes=0)
    head = trained_head(outputs(network, "train"), splits["train"][1])
    network.reset_classifier(10)
    network.fc = head
    timm.models._hub.save_for_hf(network, str(work / "model"), safe_serialization=True)

    def predict(folder: Path) -> Tensor:
        return outputs(timm.create_model(f"local-dir:{folder}", pretrained=True), "test")

    return work / "model", work / "data", predict, splits["test"][1]


def transformers_resnet(work: Path, images: int) -> tuple[Path, Path, Predict, Tensor]:
    splits, source = sample_cifar(work, images), download("microsoft/resnet-50")

    def outputs(network: nn.Module, folder: Path, split: str) -> Tensor:
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        return in_batches(lambda batch: network(**processor(batch, return_tensors="pt")).logits, splits[split][0])

    network = transformers.AutoModelForImageClassification.from_pretrained(source)
    network.classifier[1] = nn.Identity()
    network.classifier[1] = trained_head(outputs(network, source, "train"), splits["train"][1])
    network.config.id2label = dict(enumerate(sorted(folder.name for folder in (work / "data/test").iterdir())))
    network.config.label2id = {name: index for index, name in network.config.id2label.items()}
    network.save_pretrained(work / "model")
    shutil.copy(source / "preprocessor_config.json", work / "model")

    def predict(folder: Path) -> Tensor:
        return outputs(transformers.AutoModelForImageClassification.from_pretrained(folder), folder, "test")

    return work / "model", work / "data", predict, splits["test"][1]


def distilbert(work: Path, images: int) -> tuple[Path, Path, Predict, Tensor]:
    """Straight from the hub's cache."""
    header, *rows = csv.reader(SENTENCES.read_text().splitlines())
    random.shuffle(rows)
    splits = {"validation": rows[::2], "test": rows[1::2]}
    for split, part in splits.items():
        with (work / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *part])
    spec = work / "data.yaml"
    spec.write_text("validation: validation.csv\ntest: test.csv\ntext: {column: sentence, target: label}\n")
    texts, labels = zip(*splits["test"], strict=True)

    def predict(folder: Path) -> Tensor:
        network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return in_batches(lambda batch: network(**tokenizer(batch, padding=True, return_tensors="pt")).logits, texts)

    source = download("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    return source, spec, predict, torch.tensor([label == "POSITIVE" for label in labels]).long()


MODELS = {"resnet18": timm_resnet, "resnet-50": transformers_resnet, "distilbert": distilbert}


def check(name: str, work: Path, images: int) -> None:
    random.seed(0)
    torch.manual_seed(0)
    model, data, predict, labels = MODELS[name](work, images)
    output = work / "calibrated"
    command = [sys.executable, "-m", "ictool_cli", "calibrate", model, "--data", data, "-o", output]
    printed = subprocess.run(
        [*map(str, command), "--no-cache", "--json", "-q"], stdout=subprocess.PIPE, check=True
    ).stdout
    result = json.loads(printed)
    before, after = result["results"][0]["metrics"], result["results"][-1]["metrics"]
    reloaded = nn.functional.cross_entropy(predict(output).double(), labels).item()
    old, new = (load_file(folder / "model.safetensors") for folder in (model, output))
    changed = [key for key in old if not torch.equal(old[key], new[key])]

    figures = ", ".join(f"{key} {before[key]:.4f} to {after[key]:.4f}" for key in ("nll", "accuracy", "ece"))
    print(f"{name}: {result['rows']} test rows, {result['chosen']}: {figures}")
    print(f"  reloaded in its own library: nll {reloaded:.4f}; changed: {', '.join(changed) or 'nothing'}", flush=True)
    if abs(reloaded - after["nll"]) > 2e-3 or len(changed) > 2:
        raise SystemExit(f"{name}: the output is not what was reported")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--images", type=int, default=200, help="in each of the three splits")
    arguments = parser.parse_args()
    transformers.utils.logging.disable_progress_bar()
    for name in arguments.names or MODELS:
        with tempfile.TemporaryDirectory() as work:
            check(name, Path(work), arguments.images)


if __name__ == "__main__":
    main()
