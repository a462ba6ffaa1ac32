"""Prompted language models, beside the published fixes, plain transformers and lm-evaluation-harness.

    python -m benchmarks.language_models [scores quality choices written examples speed memory]

It needs the Hugging Face hub, lm_eval, and under ICTOOL_DATA_ROOT/text: sst2-validation.tsv; mnli-matched-1000.tsv;
agnews-test.csv and rte-train.jsonl (data/agnews/test.csv and data/rte/train.jsonl of tonyzhaozh/few-shot-learning);
and arc-easy-test.json (dataset/ARC-Easy/test.json of AGI-Edgerunners/LLM-Adapters). `memory` needs 5 GiB of disk.
The prompts of AG News and RTE are those of Zhao et al. (2021).
"""

import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import mean

import torch
import transformers
from torch.nn import functional as F

import ic_tool
from benchmarks.commands import chdir, ictool, timed
from ic_tool.integrations.hub import download

GPT2, SMOL, FLAN = MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small")
NLI = "cross-encoder/nli-MiniLM2-L6-H768"
TEXT = Path(os.environ.get("ICTOOL_DATA_ROOT", ""), "text").absolute()
ROWS, FITTED, FEW, SPLITS = 400, 200, 32, 5
TOPICS = "Classify the news articles into the categories of World, Sports, Business, and Technology.\n\n"


@dataclass(frozen=True)
class Job:
    name: str
    prompt: str
    answers: tuple[str, ...]
    rows: list[dict]  # each has a "label", which counts from 0

    def flags(self):
        return "--prompt", self.prompt, "--answers", ",".join(self.answers)

    def asked(self, row):
        return self.prompt.format(**row), [each.format(**row) for each in self.answers]


def shuffled(rows, seed=0):
    return random.Random(seed).sample(rows, len(rows))


@cache
def jobs():
    with (TEXT / "sst2-validation.tsv").open() as reviews, (TEXT / "agnews-test.csv").open() as articles:
        sst = [
            {"sentence": text.strip(), "label": int(label)}
            for text, label in [*csv.reader(reviews, delimiter="\t", quoting=csv.QUOTE_NONE)][1:]
        ]
        news = [{"text": f"{title}. {text}", "label": int(at) - 1} for at, title, text in [*csv.reader(articles)][1:]]
    rte = [
        {"premise": each["premise"], "hypothesis": each["hypothesis"], "label": int(each["label"] == "entailment")}
        for each in map(json.loads, (TEXT / "rte-train.jsonl").read_text().splitlines())
    ]
    arc = []
    for each in json.loads((TEXT / "arc-easy-test.json").read_text()):
        question, *options = map(str.strip, re.split(r"Answer\d: ", each["instruction"].split("\n\nAnswer format")[0]))
        if len(options) == len({each.lower() for each in options}) == 4:
            cells = dict(zip("abcd", options, strict=True))
            arc.append({"question": question.partition(": ")[2], **cells, "label": int(each["answer"][-1]) - 1})
    found = (
        Job("SST-2", "Review: {sentence}\nSentiment:", ("negative", "positive"), sst),
        Job("AG News", TOPICS + "Article: {text}\nAnswer:", ("World", "Sports", "Business", "Technology"), news),
        Job("RTE", "{premise}\nquestion: {hypothesis} True or False?\nanswer:", ("False", "True"), rte),
        Job("ARC-Easy", "Question: {question}\nAnswer:", ("{a}", "{b}", "{c}", "{d}"), arc),
    )
    return {each.name: Job(each.name, each.prompt, each.answers, shuffled(each.rows)) for each in found}


def save(path, rows):
    with Path(path).open("w", newline="") as file:
        if path.endswith(".jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0], delimiter="\t" if path.endswith(".tsv") else ",")
            writer.writeheader()
            writer.writerows(rows)
    return path


def settings(job, **more):
    return ic_tool.Settings(prompt=job.prompt, answers=job.answers, device="cpu", **more)


def ictool_scores(model, job, rows):
    """Log-probabilities among the answers, in the rows' order."""
    ic_tool.evaluate(model, save("rows.jsonl", rows), settings(job, predictions="out.csv"))
    with Path("out.csv").open() as file:
        cells = [[float(cell) for key, cell in row.items() if "probability_" in key] for row in csv.DictReader(file)]
    return torch.tensor(cells, dtype=torch.float64).log()


def folder_of(name):
    return name if Path(name).is_dir() else download(name)


def plain(name):
    folder = folder_of(name)
    has_encoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype="auto").requires_grad_(False), transformers.AutoTokenizer.from_pretrained(
        folder
    )


def plain_scores(model, tokenizer, job, rows):
    """By the answers' first tokens, on each row alone."""
    space, start = ("", [[model.config.decoder_start_token_id]]) if model.config.is_encoder_decoder else (" ", None)
    tokens = [tokenizer(space + each, add_special_tokens=False).input_ids[0] for each in job.answers]
    more = {"decoder_input_ids": torch.tensor(start)} if start else {"logits_to_keep": 1}
    inputs = (tokenizer(job.asked(row)[0], return_tensors="pt") for row in rows)
    return torch.stack([model(**each, **more).logits[0, -1, tokens] for each in inputs]).double().log_softmax(1)


def harness_scores(name, job, rows, batch_size=8):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    pairs = [(prompt, f" {each}") for prompt, answers in map(job.asked, rows) for each in answers]
    requests = [Instance("loglikelihood", {}, each, place) for place, each in enumerate(pairs)]
    model = HFLM(str(folder_of(name)), device="cpu", batch_size=batch_size, softmax_dtype="float32")
    if name == FLAN:  # the harness calls tie_weights(), which in transformers 5 puts the embedding in its head's place
        model.model.lm_head.weight = plain(name)[0].lm_head.weight
    found = model.loglikelihood(requests, disable_tqdm=True)
    return torch.tensor([each for each, _ in found], dtype=torch.float64).view(len(rows), -1).log_softmax(1)


def table(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def line(*cells):
    print(f"| {' | '.join(f'{each:.3f}' if isinstance(each, float) else str(each) for each in cells)} |", flush=True)


def scores():
    """The largest difference in any answer's probability."""
    table("Model", "dtype", "First tokens, from transformers (24 rows)", "Whole, from lm-evaluation-harness (8 rows)")
    model, tokenizer = plain(SMOL)
    for each in (model.float(), tokenizer):  # to tell bfloat16's rounding from a fault
        each.save_pretrained("SmolLM2-widened")
    for name in (*MODELS, "SmolLM2-widened"):
        sst, arc, (model, tokenizer) = jobs()["SST-2"], jobs()["ARC-Easy"], plain(name)
        first = ictool_scores(name, sst, sst.rows[:24]), plain_scores(model, tokenizer, sst, sst.rows[:24])
        whole = ictool_scores(name, arc, arc.rows[:8]), harness_scores(name, arc, arc.rows[:8], 1)
        gaps = (f"{(ours.exp() - theirs.exp()).abs().max():.1e}" for ours, theirs in (first, whole))
        line(name, str(model.dtype).removeprefix("torch."), *gaps)


def vector_scaled(fitted, labels, others):
    scale, offset = (
        torch.full((fitted.shape[1],), each, dtype=torch.float64, requires_grad=True) for each in (1.0, 0.0)
    )
    solver = torch.optim.LBFGS([scale, offset], max_iter=200, line_search_fn="strong_wolfe")

    def step():
        solver.zero_grad()
        (loss := F.cross_entropy(fitted * scale + offset, labels)).backward()
        return loss

    solver.step(step)
    return (others * scale + offset).detach()


def auto(name, job, fitted, tested):
    """The test loss that is reported, that of the choice before the test rows' veto, the accuracy, and any doubts."""
    save("validation.jsonl", fitted), save("test.jsonl", tested)
    Path("spec.yaml").write_text("validation: validation.jsonl\ntest: test.jsonl\n")
    try:
        report = ic_tool.calibrate(name, "spec.yaml", settings(job, dry_run=True))
    except ic_tool.InputError as error:
        if (report := error.report) is None:
            raise
    *_, last, final = report.results
    chosen = last if final.name == "unchanged" and last.role == "stage" else final
    return final.metrics["nll"], chosen.metrics["nll"], final.metrics["accuracy"], report.doubts


def compared(name, job):
    """Mean test losses over the splits. The features are captured once, and come from the cache after that."""
    rows, found, doubts = job.rows[-ROWS:] if job.name == "ARC-Easy" else job.rows[:ROWS], [], []
    logs, labels = ictool_scores(name, job, rows), torch.tensor([row["label"] for row in rows])
    blank = torch.zeros(len(job.answers))
    if job.name != "ARC-Easy":  # whose answers differ by row
        empty = [dict.fromkeys(rows[0], each) for each in ("N/A", "", "[MASK]")]
        blank = plain_scores(*plain(name), job, empty).exp().mean(0).log()
    for split in range(SPLITS):
        order = shuffled(list(range(ROWS)), split + 1)
        fit, test = order[:FITTED], order[FITTED:]
        own = logs[test]
        peers = own, own - blank, own - own.mean(0), vector_scaled(logs[fit], labels[fit], own)
        many, few = (auto(name, job, [rows[at] for at in each], [rows[at] for at in test]) for each in (fit, fit[:FEW]))
        accuracy = float((own.argmax(1) == labels[test]).double().mean())
        found.append(
            [*(float(F.cross_entropy(each, labels[test])) for each in peers), *many[:2], *few[:2], accuracy, many[2]]
        )
        doubts += [*many[3], *few[3]]
    return [*map(mean, zip(*found, strict=True))], doubts


def quality():
    _compare([(name, job) for job in ("SST-2", "AG News", "RTE") for name in MODELS])


def choices():
    _compare([(FLAN, "ARC-Easy")])


def _compare(pairs):
    """Each `auto` has its loss without the test rows' veto in brackets."""
    peers = ("Original", "Contextual", "Batch", "Vector")
    table(
        "Model", "Data", *peers, "auto", "Over the best", f"auto, {FEW} rows", "Over the original", "Accuracy", "Doubts"
    )
    for name, job in pairs:
        (*others, many, free, few, few_free, before, after), doubts = compared(name, jobs()[job])
        line(
            name.partition("/")[2],
            job,
            *(("–" if job == "ARC-Easy" and at == 1 else each) for at, each in enumerate(others)),
            f"{many:.3f} ({free:.3f})",
            f"{many / min(others) - 1:+.1%}",
            f"{few:.3f} ({few_free:.3f})",
            f"{few / others[0] - 1:+.1%}",
            f"{before:.1%} → {after:.1%}",
            ", ".join(doubts) or "none",
        )


def perplexity(model, tokenizer):
    """On MNLI's premises. A decoder goes on with the text whose start its encoder reads."""
    premises = [each.split("\t")[1] for each in (TEXT / "mnli-matched-1000.tsv").read_text().splitlines()]
    ids = torch.tensor(tokenizer(" ".join(premises[:200]), add_special_tokens=False).input_ids[:2048]).view(-1, 128)
    pairs = (each.chunk(2, 1) if model.config.is_encoder_decoder else (each, each) for each in ids.split(1))
    return torch.tensor([float(model(given, labels=wanted).loss) for given, wanted in pairs]).mean().exp().item()


def written():
    """The manual's first command, for each model. A failure ends the benchmark."""
    sst, news = jobs()["SST-2"], jobs()["AG News"]
    table("Model", "Data", "Verdict", "Loss before", "After", "In plain transformers", "Perplexity")
    for name, job in ((GPT2, sst), (SMOL, sst), (FLAN, sst), (GPT2, news)):
        data = save("reviews.tsv" if job is sst else "news.csv", job.rows[: 200 if name == SMOL else ROWS])
        report = json.loads(calibrate(name, "--data", data, *job.flags(), "--predictions", "out.csv", "--force"))
        with Path("out.csv").open() as file:
            rows = [job.rows[at - 2] for at in {int(row["row"].rpartition(" ")[2]) for row in csv.DictReader(file)}]
        result = plain(report["outputs"][0])
        loss = F.nll_loss(plain_scores(*result, job, rows), torch.tensor([row["label"] for row in rows]))
        change = f"{perplexity(*result) / perplexity(*plain(name)) - 1:+.3%}"
        line(name, job.name, *_outcome(report), f"{loss:.4f}", change)


def examples():
    """The manual's other three. The perplexity is taken in float32."""
    news, arc = jobs()["AG News"], jobs()["ARC-Easy"]
    table("Model", "Data", "Verdict", "Loss before", "After", "Perplexity")
    lettered = [{key: "ABCD"[cell] if key == "label" else cell for key, cell in row.items()} for row in arc.rows[:200]]
    questions = save(
        "mmlu.csv", [{key.replace("label", "answer"): cell for key, cell in row.items()} for row in lettered]
    )
    choices = ("--chat", "--prompt", r"{question}\nA. {a}\nB. {b}\nC. {c}\nD. {d}\nAnswer:", "--answers", "A,B,C,D")
    two = [row | {"label": row["label"] - 1} for row in news.rows if row["label"] in (1, 2)][:200]
    for name, title, flags in (
        (SMOL, "ARC-Easy, by letter", (questions, *choices, "--force")),
        (GPT2, "ARC-Easy, whole", (save("arc.jsonl", lettered), *arc.flags(), "-o", "map.ictool")),
        (
            NLI,
            "AG News, two topics",
            (save("news.csv", two), "--prompt", "This text is about {answer}.", "--answers", "sports,business"),
        ),
    ):
        report, change = json.loads(calibrate(name, "--data", *flags)), "a map"
        if Path(output := report["outputs"][0]).is_dir():
            new, old = (perplexity(model.float(), tokenizer) for model, tokenizer in map(plain, (output, name)))
            change = f"{new / old - 1:+.3%}"
        line(name, title, *_outcome(report), change)


def calibrate(*arguments):
    return timed(sys.executable, "-m", "ictool_cli", "calibrate", *arguments, "--json", "-q").output


def _outcome(report):
    return report["verdict"], *(f"{report['results'][at]['metrics']['nll']:.4f}" for at in (0, -1))


def with_examples():
    sst = jobs()["SST-2"]
    shots = "".join(f"{sst.asked(row)[0]} {sst.answers[row['label']]}\n\n" for row in sst.rows[-4:])
    return Job("SST-2", shots + sst.prompt, sst.answers, sst.rows[:ROWS])


def speed():
    """Whole processes, with an empty cache. ictool also fits, writes and verifies the model."""
    job = with_examples()
    table(f"gpt2, {ROWS} rows, four examples", "Seconds", "CPU seconds")
    harness = "from benchmarks.language_models import *; harness_scores(GPT2, job := with_examples(), job.rows)"
    for name, run in (
        ("ictool calibrate", lambda: ictool("calibrate", GPT2, "--data", save("rows.jsonl", job.rows), *job.flags())),
        ("lm-evaluation-harness", lambda: timed(sys.executable, "-c", harness)),
    ):
        before, seconds = sum(os.times()[2:4]), run().seconds
        line(name, f"{seconds:.0f}", f"{sum(os.times()[2:4]) - before:.0f}")


def save_wide_model(tied):
    """Random, with Llama 3's head over one narrow layer."""
    sizes = {"intermediate_size": 512, "num_hidden_layers": 1, "num_key_value_heads": 8, "tie_word_embeddings": tied}
    described = transformers.LlamaConfig(vocab_size=128_256, hidden_size=4096, **sizes)
    transformers.AutoModelForCausalLM.from_config(described, dtype=torch.bfloat16).save_pretrained("wide")
    transformers.AutoTokenizer.from_pretrained(download(GPT2)).save_pretrained("wide")


def memory():
    table("A head of 128,256 × 4,096, bfloat16", "Weights, MiB", "Peak, MiB", "Over the weights")
    job = jobs()["SST-2"]
    for tied in (True, False):
        code = f"from benchmarks.language_models import *; save_wide_model({tied})"
        subprocess.run([sys.executable, "-c", code], check=True)
        flags = ("--mode", "O", "--l2", 1, "--accept", "worse", "--force")  # so that a random model is written too
        peak = ictool("calibrate", "wide", "--data", save("rows.jsonl", job.rows[:ROWS]), *job.flags(), *flags).peak
        weights = sum(each.stat().st_size for each in Path("wide").glob("*.safetensors")) / 2**20
        line("tied" if tied else "untied", *(f"{each:,.0f}" for each in (weights, peak, peak - weights)))


def main():
    parts = {
        each.__name__: each for each in (memory, speed, scores, quality, choices, written, examples)
    }  # a child's peak starts at ours
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    transformers.logging.disable_progress_bar()
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as work, chdir(work):
            parts[name]()


if __name__ == "__main__":
    main()
