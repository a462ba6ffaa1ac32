"""A tiny model is calibrated by the command. Its library must give the reported loss, both before and after."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional as F
from transformers.image_utils import load_image
from transformers.models.auto import modeling_auto
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from ic_tool.core.messages import Doubt
from tests.libraries.tiny_models import CLASSES, SIDE, tiny_model
from tests.libraries.tiny_tokenizers import WORDS, class_for, tiny_tokenizer

AGREES, MEASURED, REFUSED, UNBUILT, WRONG = "agrees", "measured only", "refused", "not built", "WRONG"
# Random weights on a few rows rightly raise these. Any other doubt is a false alarm.
ACCEPTED = ",".join([Doubt.INPUTS, Doubt.LABELS, Doubt.RETRAINING, Doubt.SHARES, Doubt.UNSEEN, Doubt.WORSE])
REFIT = f"--mode O --l2 1 --no-temperature --fit-split all --allow-mismatch --accept {ACCEPTED} -o new --json".split()
_PICTURES = [
    *(("RGB", 107, 71, "jpg"), ("RGB", 64, 64, "png"), ("L", 50, 90, "png"), ("P", 81, 60, "gif")),
    *(("RGBA", 70, 131, "webp"), ("CMYK", 96, 75, "jpg")),
]
_TOLERANCE = 2e-4


@dataclass(frozen=True)
class Case:
    task: str
    model_type: str
    class_name: str
    preprocessor: str | None
    settings: dict = field(default_factory=dict)  # the preprocessor's

    def __str__(self):
        return " ".join([self.class_name, self.preprocessor or "tokenizer.json", *self.settings])


@dataclass(frozen=True)
class Job:
    data: str
    loss: Callable[[str], float]  # of a folder, by its library alone


def cases():
    mappings = {
        "images": modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
        "masks": modeling_auto.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES,
        "texts": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
        "tags": modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
    }
    for task, mapping in mappings.items():
        for model_type, names in mapping.items():
            own = _processor_for(model_type) if task in ("images", "masks") else class_for(model_type)
            yield from (Case(task, model_type, name, own) for name in ([names] if isinstance(names, str) else names))
    for name in ("BertweetTokenizer", "PhobertTokenizer", "ByT5Tokenizer"):  # that no architecture names
        yield Case("texts", "roberta", "RobertaForSequenceClassification", name)
        yield Case("tags", "roberta", "RobertaForTokenClassification", name)
    for name, settings in [
        ("DPTImageProcessor", {"keep_aspect_ratio": True, "ensure_multiple_of": 8}),
        ("DPTImageProcessor", {"do_resize": False, "do_pad": True, "size_divisor": 32}),
        ("ConvNextImageProcessor", {"crop_pct": 0.8}),
        ("SegformerImageProcessor", {"do_resize": False}),
    ]:
        yield Case("images", "resnet", "ResNetForImageClassification", name, settings)
        yield Case("masks", "segformer", "SegformerForSemanticSegmentation", name, settings)
    for name in ("test_resnet", "test_vit", "test_convnext", "test_efficientnet"):
        yield from (Case("timm", name, name, mode) for mode in ("center", "squash", "border"))


def _processor_for(model_type):
    names = IMAGE_PROCESSOR_MAPPING_NAMES.get(model_type) or ["BitImageProcessor"]
    return min(filter(None, names.values() if isinstance(names, dict) else names), key=len)


def check(case, ictool):
    """In an empty folder. Gives the verdict, and its reason."""
    torch.manual_seed(0)
    try:
        with torch.no_grad():
            job = _BUILDERS[case.task](case)
    except Exception as error:
        return UNBUILT, f"{type(error).__name__}: {error}"
    outcome = ictool("calibrate", "model", "--data", job.data, *REFIT)
    try:
        with torch.no_grad():
            before = job.loss("model")
    except Exception as error:  # it wants more than a text, such as a box for each word
        verdict = {2: REFUSED, 3: WRONG}.get(outcome.status, UNBUILT)
        return verdict, f"{outcome.stderr} Its library says: {error}"
    if outcome.status == 2:
        reason, outcome = outcome.refusal, ictool("evaluate", "model", "--data", job.data, "--json")
        if outcome.status == 2:
            return WRONG, f"its library runs it. {outcome.refusal}"
        verdict, expected = MEASURED, [before]
    elif outcome.status == 0:
        with torch.no_grad():
            verdict, reason, expected = AGREES, "", [before, job.loss("new")]
    if outcome.status:
        return WRONG, f"exit {outcome.status}: {json.loads(outcome.stdout or '{}').get('warnings')} {outcome.stderr}"
    results = outcome.json["results"]
    reported = [results[0]["metrics"]["nll"], results[-1]["metrics"]["nll"]][: len(expected)]
    is_right = np.allclose(reported, expected, rtol=_TOLERANCE, atol=0)
    return (verdict, reason) if is_right else (WRONG, f"reports {reported}, and its library gives {expected}")


def save_picture(path, mode, width, height, **options):
    """Blocks of colour with grain, so that both a shift and a resampling change the logits."""
    blocks = F.interpolate(torch.rand(1, 4, 3, 3), (height, width))[0] * 200 + torch.rand(4, height, width) * 55
    picture = Image.fromarray(blocks.permute(1, 2, 0).byte().numpy())
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (picture if mode == "RGBA" else picture.convert("RGB").convert(mode)).save(path, **options)
    return str(path)


def _save_pictures(folder_of):
    return [
        save_picture(f"{folder_of(number)}/{number}.{suffix}", *form)
        for number, (*form, suffix) in enumerate(_PICTURES)
    ]


def tiny_processor(name, **stated):
    kind, sizes = getattr(transformers, name), {}
    if name.startswith("ImageGPT"):
        return kind(clusters=(2 * torch.rand(8, 3) - 1).tolist(), size={"height": 8, "width": 8})
    if name.startswith("Perceiver"):  # its networks take one size
        return kind()
    usual = kind().to_dict()
    for key, side in (("size", SIDE + 9 * bool(usual.get("do_center_crop"))), ("crop_size", SIDE)):
        if usual.get(key):
            sizes[key] = {edge: side for edge, length in usual[key].items() if length}
    return kind(**sizes | stated)


def _settle(network, run):
    """BatchNorm learns its inputs' scale, and the logits get a spread of about 1."""
    norms = [each for each in network.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]

    def learn(layer, inputs):
        layer.running_var.fill_(float(inputs[0].square().mean()) + 1e-8)

    hooks = [each.register_forward_pre_hook(learn) for each in norms]
    spread = run().std()
    for hook in hooks:
        hook.remove()
    for name, weight in network.named_parameters():
        if weight.shape[:1] == (CLASSES,) and name.endswith("weight"):
            weight /= spread


def _save_vision_model(case, path):
    if case.model_type == "timm_wrapper":
        settings = timm.models.get_pretrained_cfg("test_resnet").to_dict()
        processor = transformers.TimmWrapperImageProcessor(settings)
        network = tiny_model(case.class_name, case.model_type, architecture="test_resnet", pretrained_cfg=settings)
    else:
        processor, network = (
            tiny_processor(case.preprocessor, **case.settings),
            tiny_model(case.class_name, case.model_type),
        )
    _settle(network, lambda: network(**processor(images=load_image(path), return_tensors="pt")).logits)
    network.save_pretrained("model")
    processor.save_pretrained("model")


def _image_logits(case, folder, paths):
    network = getattr(transformers, case.class_name).from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return [network(**processor(images=load_image(path), return_tensors="pt")).logits for path in paths]


def _images(case):
    paths = _save_pictures(lambda number: f"photos/{number % CLASSES}")
    _save_vision_model(case, paths[0])
    return Job("photos", lambda folder: _loss(_image_logits(case, folder, paths), torch.arange(len(paths)) % CLASSES))


def _timm(case):
    paths = _save_pictures(lambda number: f"photos/{number % CLASSES}")
    own = {"crop_mode": case.preprocessor, "crop_pct": 0.9}
    network = timm.create_model(case.model_type, num_classes=CLASSES, pretrained_cfg_overlay=own).eval()
    _settle(network, lambda: network(torch.randn(2, *network.pretrained_cfg["input_size"])))
    timm.models._hub.save_for_hf(network, "model", safe_serialization=False)

    def loss(folder):
        network = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        logits = [network(transform(load_image(path))[None]) for path in paths]
        return _loss(logits, torch.arange(len(paths)) % CLASSES)

    return Job("photos", loss)


def _masks(case):
    """The part of each mask that the model sees is worked out here from the processor's documented rules."""
    paths = _save_pictures(lambda _: "set/images")
    _save_vision_model(case, paths[0])
    processor, targets = transformers.AutoImageProcessor.from_pretrained("model"), []
    Path("set/masks").mkdir()
    for number, path in enumerate(paths):
        mask = F.interpolate(torch.randint(CLASSES, (1, 1, 5, 5)).byte(), Image.open(path).size[::-1])[0, 0]
        rows, columns = _seen_part(processor, load_image(path))
        Image.fromarray(mask.numpy()).save(f"set/masks/{number}.png")
        margins = (-columns[0], columns[1] - mask.shape[1], -rows[0], rows[1] - mask.shape[0])
        targets.append(F.pad(mask.long(), margins, value=-100))

    def loss(folder):
        pairs = zip(_image_logits(case, folder, paths), targets, strict=True)
        logits = [F.interpolate(each, mask.shape, mode="bilinear")[0].flatten(1).T for each, mask in pairs]
        return _loss(logits, torch.cat([each.flatten() for each in targets]))

    return Job("set", loss)


def _seen_part(processor, image):
    own, final = image.size[::-1], processor(images=image, return_tensors="pt")["pixel_values"].shape[2:]
    if getattr(processor, "crop_pct", None):
        resized = [int(int(SIDE / processor.crop_pct) * length / min(own)) for length in own]
    elif getattr(processor, "do_center_crop", False):
        resized = processor(images=image, do_center_crop=False, return_tensors="pt")["pixel_values"].shape[2:]
    else:
        resized = final if processor.do_resize else own
    starts = [int((whole - kept) / 2) for whole, kept in zip(resized, final, strict=True)]
    return [
        (round(start * length / whole), round((start + kept) * length / whole))
        for start, kept, length, whole in zip(starts, final, own, resized, strict=True)
    ]


def _save_text_model(case):
    tokenizer, chance = tiny_tokenizer(case.preprocessor), random.Random(0)
    tokenizer.save_pretrained("model")
    ids = {f"{kind}_token_id": getattr(tokenizer, f"{kind}_token_id") for kind in ("pad", "bos", "eos")}
    ids["eos_token_id"] = tokenizer("a")["input_ids"][-1] if "bart" in case.model_type else ids["eos_token_id"]
    ids |= {"decoder_start_token_id": 0} if case.model_type.endswith(("t5", "bart", "mvp", "pegasus")) else {}
    size = {} if case.model_type == "canine" else {"vocab_size": len(tokenizer)}
    network = tiny_model(case.class_name, case.model_type, **size, **ids)
    network.save_pretrained("model")
    sentences = [chance.choices(WORDS, k=count) for count in (3, 4, 6, 9, 14)]
    return [*sentences, *(each[::-1] for each in sentences[:3]), [sentences[3][0], *sentences[3][:0:-1]]]


def _run_alone(case, folder, sentences):
    network = getattr(transformers, case.class_name).from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer, [network(**tokenizer(" ".join(words), return_tensors="pt")).logits for words in sentences]


def _texts(case):
    if case.model_type == "mra":
        raise ValueError("without its CUDA kernel it attends to nothing, and gives every text the same logits")
    sentences = _save_text_model(case)
    y = torch.arange(len(sentences)) % CLASSES
    _save_rows({"text": " ".join(words), "label": label} for words, label in zip(sentences, y.tolist(), strict=True))
    return Job("rows.jsonl", lambda folder: _loss(_run_alone(case, folder, sentences)[1], y))


def _tags(case):
    sentences = _save_text_model(case)
    tags = [torch.randint(CLASSES, (len(words),)) for words in sentences]
    _save_rows({"tokens": words, "ner_tags": own.tolist()} for words, own in zip(sentences, tags, strict=True))

    def loss(folder):
        """A word starts where the tokens of the words before it end."""
        tokenizer, logits = _run_alone(case, folder, sentences)
        first = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"].index(0)
        count = partial(_count_tokens, tokenizer)
        places = [[first + count(words[:at]) for at in range(len(words))] for words in sentences]
        return _loss([each[0, own] for each, own in zip(logits, places, strict=True)], torch.cat(tags))

    return Job("rows.jsonl", loss)


def _count_tokens(tokenizer, words):
    return len(tokenizer.tokenize(" ".join(words))) if words else 0


def _save_rows(rows):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))


def _loss(logits, labels):
    if not (loss := F.cross_entropy(torch.cat(logits).double(), labels)).isfinite():
        raise ValueError("its loss is not finite")
    return loss.item()


_BUILDERS = {"images": _images, "masks": _masks, "texts": _texts, "tags": _tags, "timm": _timm}
