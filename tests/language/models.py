"""Tiny language models, rows for them, and their scores as plain transformers gives them, one row at a time."""

import csv
import random
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tests.reference import draw_labels

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["the", "film", "plot", "was", "not", "very", "good", "bad", "dull", "and", "but", "yes", "no", "maybe"]
TEMPLATE, PROMPT = "Review: {text}\\nVerdict:", "Review: {}\nVerdict:"
ANSWERS = ("no", "yes", "maybe")
ASK = ("--data", "rows.csv", "--prompt", TEMPLATE, "--answers", ",".join(ANSWERS))
CHAT = (
    "{% for each in messages %}<s>{{ each.role }}\n{{ each.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
SAVE = ("--predictions", "out.csv", "--json")
VOCABULARY = 400
_IDS = {"vocab_size": VOCABULARY, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
_ROTARY = {**_SIZES, "intermediate_size": 32, "num_key_value_heads": 1}
_HALVES = {
    f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in {"layers": 1, "ffn_dim": 32}.items()
}
FAMILIES = {
    "gpt2": {**_SIZES, "n_positions": 96},
    "llama": _ROTARY,
    "qwen2": _ROTARY,
    "phi": _ROTARY,  # its head has a bias
    "cohere": {**_ROTARY, "logit_scale": 0.5},
    "gemma2": {**_ROTARY, "head_dim": 16, "final_logit_softcapping": 3.0, "sliding_window": 16},
    "bert": {**_SIZES, "intermediate_size": 32},  # it looks both ways
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1},
    "bart": {"d_model": 32, **_HALVES, "init_std": 0.2, "decoder_start_token_id": 2, "max_position_embeddings": 96},
}


@cache
def _trained():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    alphabet, special = tokenizers.pre_tokenizers.ByteLevel.alphabet(), ["<s>", "<pad>", "</s>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([*WORDS, *(f" {each}" for each in WORDS), "Review", "Verdict", "\n\n"], trainer)
    return backend.to_str()


def tokenizer_of(single="<s> $A", **settings):
    backend = tokenizers.Tokenizer.from_str(_trained())
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single, "<s> $A </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=["input_ids", "attention_mask"], **special, **settings
    )


def _auto(settings):
    return transformers.AutoModelForSeq2SeqLM if settings.is_encoder_decoder else transformers.AutoModelForCausalLM


def save_model(family="llama", folder="model", *, tied=True, dtype=torch.float32, tokenizer=None, **saving):
    settings = transformers.AutoConfig.for_model(family, **_IDS, **FAMILIES[family], tie_word_embeddings=tied)
    model = _auto(settings).from_config(settings).eval().requires_grad_(False)
    if family == "t5" and not tied:  # as FLAN's, which transformers 5 does not make by itself
        model.lm_head.weight = torch.nn.Parameter(torch.randn(VOCABULARY, 32) / 4, requires_grad=False)
    for name, tensor in model.state_dict().items():
        if name in ("lm_head.bias", "final_logits_bias"):
            tensor.normal_()
    model.to(dtype).save_pretrained(folder, **saving)
    (tokenizer or tokenizer_of("$A </s>" if settings.is_encoder_decoder else "<s> $A")).save_pretrained(folder)
    return Path(folder)


def load(folder, dtype=torch.float32):
    kind = _auto(transformers.AutoConfig.from_pretrained(folder))
    model, found = kind.from_pretrained(folder, torch_dtype=dtype, output_loading_info=True)
    assert not found["missing_keys"]
    return model.eval().requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder)


def sentences(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(4, 12))) for _ in range(count)]


def scores(loaded, prompts, answers=ANSWERS, space=" ", special=True):
    """Each answer's log-probability. `answers` may be a list with those of each row; an empty one gets -inf."""
    rows = zip(prompts, answers if isinstance(answers, list) else [answers] * len(prompts), strict=True)
    return torch.stack([_row(*loaded, prompt, own, space, special) for prompt, own in rows])


def _row(model, tokenizer, prompt, answers, space, special):
    ids, found = tokenizer(prompt, add_special_tokens=special).input_ids, []

    @cache
    def logs(before):
        if model.config.is_encoder_decoder:
            start = [model.config.decoder_start_token_id, *before]
            logits = model(input_ids=torch.tensor([ids]), decoder_input_ids=torch.tensor([start])).logits
        else:
            logits = model(torch.tensor([[*ids, *before]])).logits
        return logits[0, -1 - len(before) :].double().log_softmax(1)

    for answer in answers:
        if model.config.is_encoder_decoder:
            own = tokenizer(answer, add_special_tokens=False).input_ids
        else:
            own = tokenizer(prompt + space + answer, add_special_tokens=special).input_ids[len(ids) :]
        found.append(float(logs(tuple(own[:-1]))[range(len(own)), own].sum()) if answer else -torch.inf)
    return torch.tensor(found, dtype=torch.float64)


def save_rows(columns, path="rows.csv"):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def biased_labels(logits):
    """Under which the model favours its first answer, and is not sure enough."""
    logits = logits - logits.mean(0)
    return draw_labels(2 * logits / logits.diff(dim=1).std() - torch.eye(logits.shape[1])[0])


def save_job(folder="model", rows=120, dtype=torch.float32):
    """The prompts, the model's scores on them, and the labels."""
    texts = sentences(rows)
    prompts = [PROMPT.format(each) for each in texts]
    before = scores(load(folder, dtype), prompts)
    labels = biased_labels(before)
    save_rows({"text": texts, "label": labels.tolist()})
    return prompts, before, labels


def assert_predicted(logits, tolerance=2e-5):
    """That out.csv, of --predictions, ends with these probabilities. `logits` are those of every row of the table."""
    with Path("out.csv").open(encoding="utf-8") as file:
        lines = {int(each["row"].rpartition(" ")[2]) - 2: each for each in csv.DictReader(file)}
    found = [[float(cell) for key, cell in each.items() if key.startswith("probability_")] for each in lines.values()]
    torch.testing.assert_close(torch.tensor(found).double(), logits[list(lines)].softmax(1), rtol=0, atol=tolerance)
    return list(lines)


def loss(logits, labels):
    return float(F.cross_entropy(logits, labels))
