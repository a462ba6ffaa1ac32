"""A tokenizer of each class that transformers ships, with a vocabulary small enough to make on the spot."""

import json
import string
from pathlib import Path

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

WORDS = ["Anna", "met", "Bob", "in", "Rome", "the", "film", "was", "not", "good", "café", ",", "don't", "42", "!"]
_CORPUS = [*WORDS, *(f" {word}" for word in WORDS)] * 2
_SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_LETTERS = [*dict.fromkeys(string.ascii_letters + "".join(WORDS))]


def class_for(model_type):
    """None for a model that takes whichever tokenizer.json it is saved with."""
    names = TOKENIZER_MAPPING_NAMES.get(model_type)
    name = next(filter(None, names[::-1]), None) if isinstance(names, tuple) else names
    return None if name in ("TokenizersBackend", "PreTrainedTokenizerFast") else name


def byte_level(**settings):
    """As ModernBERT's, Llama 3's and most new ones are."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), [*_SPECIAL.values()]
    trainer = trainers.BpeTrainer(
        vocab_size=290, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(_CORPUS, trainer)
    backend.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=["input_ids", "attention_mask"], **_SPECIAL, **settings
    )


def tiny_tokenizer(name):
    if name is None:
        return byte_level()
    kind = getattr(transformers, name)
    if issubclass(kind, getattr(transformers, "TokenizersBackend", ())) and not name.startswith(("Luke", "RoFormer")):
        extra = {"tags_dict": {}} if name.startswith("MarkupLM") else {}
        size = 300 if "merges_file" in kind.vocab_files_names else 70
        return kind(**extra).train_new_from_iterator(_CORPUS, size, show_progress=False)
    files = {key: _file(file, name) for key, file in kind.vocab_files_names.items() if key != "tokenizer_file"}
    if name.startswith("RoFormer") and transformers.__version__ >= "5":
        return kind(vocab={piece: at for at, piece in enumerate(Path(files["vocab_file"]).read_text("utf-8").split())})
    if name.startswith("Luke") and transformers.__version__ >= "5":
        vocabulary, entities = (json.loads(Path(files[key]).read_text()) for key in ("vocab_file", "entity_vocab_file"))
        return kind(vocab=vocabulary, merges=[], entity_vocab=entities)
    return kind(**files)


def _file(name, tokenizer):
    path = Path("vocabulary", name)
    path.parent.mkdir(exist_ok=True)
    if name.endswith(".model"):
        import sentencepiece

        with path.open("wb") as file:
            options = {"vocab_size": 50, "hard_vocab_limit": False, "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(_CORPUS), model_writer=file, **options)
    else:
        path.write_text(_content(name, tokenizer), "utf-8")
    return str(path)


def _content(name, tokenizer):
    bert = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*_LETTERS, *(f"{each}@@" for each in _LETTERS)]
    if name in ("merges.txt", "bpe.codes"):
        return "#version: 0.2\n" if name == "merges.txt" else "i n</w> 9\n"
    if name == "vocab.txt" and tokenizer.startswith(("Bertweet", "Phobert")):
        return "".join(f"{each} 1\n" for each in ["in", *pieces])
    if name == "vocab.txt":
        special = ["<cls>", "<pad>", "<eos>", "<unk>", "<mask>"] if tokenizer.startswith("Esm") else bert
        return "\n".join([*special, *_LETTERS, *(f"##{each}" for each in _LETTERS)])
    if name == "vocab.json":
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        pieces = [*_SPECIAL.values(), "<mask>", *alphabet, *pieces, *(f"{each}</w>" for each in _LETTERS)]
    else:
        pieces = [*bert, "[MASK2]", *_LETTERS]
    return json.dumps({piece: place for place, piece in enumerate(dict.fromkeys(pieces))})
