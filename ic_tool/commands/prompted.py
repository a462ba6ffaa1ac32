"""From a model and a prompt to a predictor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ic_tool.backends.language.answer_rows import AnswerRows
from ic_tool.backends.language.answer_scores import entailments, log_probabilities
from ic_tool.backends.language.described import described, digest_of, facts_of
from ic_tool.backends.language.other_text import other_text
from ic_tool.backends.language.output_layer import OutputLayer, UnwritableError, find_output_layer
from ic_tool.backends.language.reader import Reader
from ic_tool.backends.language.tokens import PROMPT, Tokens, unpacked
from ic_tool.backends.mapped import MappedScores
from ic_tool.backends.scores import identity
from ic_tool.backends.torch.model import Model
from ic_tool.backends.torch.runner import Runner
from ic_tool.commands.preprocess import text_settings
from ic_tool.commands.prompt_checks import check_prompts, describe_prompts, has_absent_answers, labelling_of
from ic_tool.commands.run import Run
from ic_tool.core.calibration import Calibration
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Inputs, Preprocessing, Tokenizer, by_key
from ic_tool.core.prompts import ANSWER, HOW_TO_PROMPT, Prompt
from ic_tool.data.rows import Rows
from ic_tool.fit.least_change import LeastChange
from ic_tool.integrations.prompting import PairEncoder, PromptEncoder
from ic_tool.integrations.tokenizing import load_tokenizer
from ic_tool.integrations.transformers_folder import is_language_model
from ic_tool.matching.answers import AnswerMatcher
from ic_tool.matching.rows import RowMatcher
from ic_tool.pipeline.predictor import Predictor

_LAST_POSITIONS, _OTHER_POSITIONS = 2048, 2048  # that the new rows are solved for
_PROMPTS_READ, _PAIRS_AT_ONCE = 256, 32


@dataclass(frozen=True, eq=False)
class PromptedModel:
    run: Run
    model: Model
    known: Calibration | None

    @property
    def why_only_a_map(self) -> str | None:
        if not isinstance(self._encoder, PromptEncoder):
            return "an NLI model has no output of its own for each answer"
        if not self._encoder.first_tokens:
            return (
                "the answers differ by row" if self._prompt.answer_columns else "some answers share their first token"
            )
        return self._layer if isinstance(self._layer, str) else None

    def predictor(self, rows: Rows, *, fitting: bool, mapped: bool) -> Predictor:
        run, encoder = self.run, self._encoder
        run.messages.add(*self.model.messages)
        labelling, preprocessing = labelling_of(run, self._prompt), Preprocessing(tokenizer=encoder.tokenizer)
        check_prompts(run, self._name, self.known, preprocessing, rows, fitting=fitting)
        has_masks = has_absent_answers(run, self._prompt, labelling)
        if isinstance(encoder, PromptEncoder):
            first = encoder.asked(next(rows.take(torch.arange(1)).texts()))[0]
            self._reader.prove(self._reader.query(first.prompt), encoder.prefix)
        describe_prompts(run, encoder, rows, self._scores)
        if mapped or self.why_only_a_map:
            backend = replace(self._mapped, has_masks=has_masks, is_unordered=self._prompt.is_unordered)
            return Predictor(RowMatcher(run.capturer(backend, preprocessing), labelling, run.seed))
        assert isinstance(encoder, PromptEncoder) and isinstance(self._layer, OutputLayer)  # noqa: PT018
        answers = AnswerRows(self._reader, self._layer, encoder.first_tokens)
        predictor = Predictor(AnswerMatcher(run.capturer(answers, preprocessing), labelling, run.seed))
        answers.least_change = cache(partial(_least_change, predictor, self._reader, rows, run.seed))
        return predictor

    @property
    def _name(self) -> str:
        return self.model.checkpoint.name

    @cached_property
    def _prompt(self) -> Prompt:
        prompt, model = self.run.dataset.prompt, self.model
        if prompt is None:
            raise InputError(f"{self._name}: {HOW_TO_PROMPT}")
        if is_language_model(model) and prompt.is_hypothesis:
            raise InputError(
                f"--prompt: {{{ANSWER}}} is for an NLI model, and {self._name} is a language model, whose answer "
                "follows the prompt. Leave it out; if it is a column, rename that."
            )
        if not is_language_model(model) and self._entailment is None:
            raise InputError(
                f"--prompt: is for a transformers folder or hub name that holds a language model, or an NLI model "
                f'with a class "entailment", and {self._name} is neither. Leave it out.'
            )
        if not is_language_model(model) and (prompt.chat or not prompt.is_hypothesis):
            raise InputError(
                f"{self._name}: is an NLI model, so the prompt is its hypothesis, as in --prompt 'This text is about "
                f"{{{ANSWER}}}.' It takes no --chat."
            )
        return prompt

    @property
    def _entailment(self) -> int | None:
        model = self.model
        is_own = model.text_limits.home and model.checkpoint.stored and hasattr(model.module, "config")
        names = model.classes if is_own and "ForSequenceClassification" in str(model.architecture) else None
        return next((at for at, name in enumerate(names or ()) if name.lower().startswith("entail")), None)

    @cached_property
    def _encoder(self) -> PromptEncoder | PairEncoder:
        if self._prompt.is_hypothesis:
            return PairEncoder(self._name, self._tokenizer, self._prompt)
        return PromptEncoder(self._name, self._tokenizer, self._prompt, bool(self._reader.decoder_start))

    @property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self.model, stated := text_settings(self.run, self.model, self.known))
        if stated.max_length or not (usual := self.model.text_limits.usual):
            return tokenizer
        # A tokenizer may claim more than its model was built for.
        return replace(tokenizer, max_length=min(tokenizer.max_length, usual))

    @cached_property
    def _reader(self) -> Reader:
        reader = reader_of(self.model, self.run.device)
        reader.most_rows = self.run.settings.batch_size or reader.most_rows
        return reader

    @cached_property
    def _layer(self) -> OutputLayer | str:
        try:
            return find_output_layer(self._reader)
        except UnwritableError as why:
            return str(why)

    @cached_property
    def _scores(self) -> Callable[[Inputs], Tensor]:
        if (entailment := self._entailment) is None:
            return partial(log_probabilities, self._reader)
        runner = Runner(self.model.on(self.run.device), self.run.device)
        return partial(entailments, runner, entailment, self.run.settings.batch_size or _PAIRS_AT_ONCE)

    @property
    def _mapped(self) -> MappedScores:
        encoder, model, device = self._encoder, self.model, self.run.device
        how = "by entailment" if isinstance(encoder, PairEncoder) else "by first tokens" if encoder.first_tokens else ""
        head, digest = identity(len(self._prompt.answers)), partial(digest_of, model, device, "the answers' scores")
        facts = {**described(model, device), "scored": how or "whole"}
        return MappedScores(self._name, facts_of(model), head, self._scores, digest, facts)


def reader_of(model: Model, device: torch.device) -> Reader:
    module: Any = model.module
    name, has_encoder = model.checkpoint.name, module.config.is_encoder_decoder
    if module.main_input_name != "input_ids" or not hasattr(module.get_output_embeddings(), "weight"):
        raise InputError(
            f"{name}: holds {model.architecture}, which does not write text from text. Give one that does."
        )
    return Reader(model.on(device), device, _decoder_start(name, module) if has_encoder else ())


def prompts_of(predictor: Predictor, rows: Rows, seed: int) -> Iterator[Tokens]:
    """Of some of the rows, in a seeded order."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:_PROMPTS_READ]
    for batch in rows.take(order).batches(_PAIRS_AT_ONCE, predictor.capturer.preprocessing):
        yield from unpacked(by_key(batch)[PROMPT])


def _decoder_start(name: str, module: Any) -> Tokens:
    """With the token that `generate` forces after it, as BART's <s>."""
    start, forced = (
        next(
            (at for each in (module.generation_config, module.config) if (at := getattr(each, key, None)) is not None),
            None,
        )
        for key in ("decoder_start_token_id", "forced_bos_token_id")
    )
    if not isinstance(start, int):
        raise InputError(f'{name}: does not say how its decoder starts. Add "decoder_start_token_id" to config.json.')
    return (start,) if forced is None else (start, forced)


def _least_change(predictor: Predictor, reader: Reader, rows: Rows, seed: int) -> LeastChange:
    """From the rows that are fitted on, which have run already."""
    features, step = predictor.features(rows, "Validation rows"), math.ceil(len(rows) / _LAST_POSITIONS)
    others = other_text(reader, prompts_of(predictor, rows, seed), _OTHER_POSITIONS)
    return LeastChange.of(torch.cat([chunk.features[::step] for chunk in features]), others.states if others else None)
