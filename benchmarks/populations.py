"""Simulated rows whose labels follow from a hidden network: columns of numbers, small images, and short texts.

Each kind gives a function from random draws, (rows, DRAWS), to the stored rows and the hidden network's inputs.
"""

import itertools

import torch
from torch.nn import functional as F

DRAWS, META, WORDS = 64, 3, 60
_SIDE, _LENGTH = 8, 12


def columns(width):
    mixing = torch.eye(width) + 0.4 * torch.randn(width, width) / width**0.5
    mixing /= mixing.norm(dim=0)
    return lambda draws: (x := draws[:, :width] @ mixing, x)


def images(width):
    patterns = F.interpolate(torch.randn(width, 3, 4, 4), _SIDE, mode="bilinear").flatten(1) / width**0.5

    def make(draws):
        pixels = 0.45 + 0.25 * draws[:, :width] @ patterns + 0.03 * torch.randn(len(draws), patterns.shape[1])
        return (255 * pixels.clamp(0, 1)).byte().view(-1, 3, _SIDE, _SIDE).movedim(1, -1), draws[:, :width]

    return make


def texts(words):
    meanings = torch.randn(words, 6)

    def make(draws):
        ids = 1 + (torch.special.ndtr(draws[:, :_LENGTH]) * (words - 1)).long().clamp(max=words - 2)
        return ids, meanings[ids].sum(1) / _LENGTH**0.5

    return make


def save_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({f"w{each}": each for each in range(WORDS)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=64).save_pretrained(folder)
    return folder


def labelled(make, task, outputs, signal, *, meta, is_skewed):
    """A function that draws rows. With `visits`, so many are of each person, who has traits that no input shows."""
    usual = make(torch.randn(2000, DRAWS))[1]
    inner = torch.randn(usual.shape[1], 16) * torch.rand(usual.shape[1], 1).mul(2).square()
    inner, outer = 1.2 * inner / inner.norm(dim=0), torch.randn(16, outputs)
    inner_bias, bias, people = torch.randn(16) / 2, torch.randn(outputs) / 2, itertools.count()
    if is_skewed and task != "regression":
        bias[-1] -= 2 + signal

    def scores(x):
        return (x @ inner + inner_bias).tanh() @ outer

    def draw(rows, visits, of_people=False):
        person, draws = torch.arange(rows) // visits, torch.randn(rows, DRAWS)
        x, hidden = make(0.9 * torch.randn(rows, DRAWS)[person] + 0.19**0.5 * draws if visits > 1 else draws)
        logits = signal * (scores(hidden) - scores(usual).mean(0)) / scores(usual).std(0) + bias
        logits += 2 * torch.randn(rows, outputs)[person] * (visits > 1 or of_people)
        if task == "multiclass":
            y = torch.multinomial(logits.softmax(1), 1)[:, 0]
        elif task == "regression":
            y = (logits + torch.randn_like(logits)) / signal
        else:
            y = torch.bernoulli(logits.sigmoid())
        arrays = {"x": x[:, :-META], "meta": x[:, -META:], "y": y} if meta else {"x": x, "y": y}
        arrays |= {"pt": person + 10_000 * next(people)} if visits > 1 else {}
        return {name: each.numpy().copy() for name, each in arrays.items()}

    return draw
