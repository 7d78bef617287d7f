"""The translation task: a data folder's datasets, and plain text in and out."""

import copy
import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data.data_utils import infer_language_pair, load_indexed_dataset
from fairseq.tasks.translation import TranslationTask

from fairseq_memfusion.annotator import Annotator
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.batches import Collater
from fairseq_memfusion.plugin.examples import Examples
from fairseq_memfusion.plugin.generator import Generator, can_replace
from fairseq_memfusion.plugin.identity import identity_of, require_identity
from fairseq_memfusion.plugin.inference import Inference
from fairseq_memfusion.plugin.interactive import RawLines
from fairseq_memfusion.plugin.lines import LendingDictionary
from fairseq_memfusion.plugin.task_config import MemfusionTranslationConfig
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.recipes import SEARCH
from fairseq_memfusion.runs.request import LAST_CHECKPOINT
from fairseq_memfusion.text.glossary import load_glossary
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.marking import Marker, require_taught_alike
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.segments import Lengths

logger = logging.getLogger(__name__)

_FAIRSEQS_LIMIT = 0, 200  # its default --max-len-a and --max-len-b
_LIKELY_LONGEST = 256


@dataclass
class PlainText:
    """The stored pipeline, in the form of a fairseq tokenizer."""

    pipeline: TextPipeline
    lang: str

    def encode(self, text: str) -> str:
        return self.pipeline.encode(text, self.lang)

    def decode(self, pieces: str) -> str:
        return self.pipeline.decode(pieces)


def _indices_without(dataset: Any, unwanted: list[int]) -> np.ndarray:
    indices = type(dataset).ordered_indices(dataset)
    return indices[~np.isin(indices, unwanted)]


class MemfusionTranslationTask(TranslationTask):
    """On a data folder with no stored pipeline, this is fairseq's own translation task."""

    def __init__(self, cfg: MemfusionTranslationConfig, src_dict: Any, tgt_dict: Any) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.folder = DataFolder(Path(utils.split_paths(cfg.data)[0]))
        self.pipeline = self.folder.pipeline
        device = "cuda" if torch.cuda.is_available() and not cfg.bert_on_cpu else "cpu"
        self.annotator = Annotator(self.folder, cfg.source_lang, device)
        self.inference: Inference | None = None
        self.lines_read = 0
        self._taught: list[bool] = []  # for each checkpoint that was loaded
        self._is_trained = False
        if cfg.glossary and not self.pipeline:
            raise InputError(f"--glossary needs a text pipeline, and {self.folder.path} has none")

    @classmethod
    def load_dictionary(cls, filename: str) -> LendingDictionary:
        return LendingDictionary.load(filename)

    @classmethod
    def setup_task(cls, cfg: MemfusionTranslationConfig, **kwargs: Any) -> Any:
        folder = DataFolder(Path(utils.split_paths(cfg.data)[0]))
        cfg.source_lang, cfg.target_lang = folder.direction(cfg.source_lang, cfg.target_lang)
        if not ((cfg.source_lang and cfg.target_lang) or all(infer_language_pair(folder.path))):
            raise InputError(f"{folder.path} has no binarised data to tell the languages by")
        return super().setup_task(cfg, **kwargs)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        if self.cfg.parent and not (from_checkpoint or self.is_resumed()):
            from fairseq_memfusion.plugin.parent import Parent  # which makes a task of its own

            Parent(Path(self.cfg.parent), self.folder.path).start(model, cfg, self)
            logger.info("took the weights of %s", self.cfg.parent)
        return model

    def is_resumed(self) -> bool:
        return Path(self.cfg.run_folder, LAST_CHECKPOINT).exists()

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        if self.cfg.truncate_source and (self.annotator.analysis or self.annotator.bert):
            raise InputError("a model that reads tags, heads or BERT takes no --truncate-source")
        super().load_dataset(split, *args, **kwargs)
        dataset, cfg = self.datasets[split], self.cfg
        is_train = split == cfg.train_subset
        cache = Path(cfg.bert_cache or self.folder.path / "cache") if is_train else None
        annotations = self.annotator.of_split(split, dataset.src_sizes, cache)
        if annotations and len(utils.split_paths(cfg.data)) > 1:
            raise InputError("a model that reads tags, heads or BERT takes one data folder")
        # Only training and validation name an epoch.
        examples = self._examples(dataset, is_train) if "epoch" in kwargs else None
        sources, references = [], []
        is_translated = not (is_train or cfg.no_valid_bleu) or (self._taught and not examples)
        if is_translated and self.folder.has_text(split):
            sources, references = (
                self.folder.references(split, lang, len(dataset))
                for lang in (cfg.source_lang, cfg.target_lang)
            )
        dataset.collater = Collater(dataset, annotations, examples, sources, references)
        # Training asks to combine, and generation, which may be of this split too, does not.
        is_training = split == "train" and kwargs.get("combine")
        if is_training and (leaks := self.folder.leaks(self.cfg.source_lang)):
            logger.info("left out %d pairs whose source is in validation or test", len(leaks))
            dataset.ordered_indices = partial(_indices_without, dataset, leaks)

    def _examples(self, dataset: Any, is_train: bool) -> Examples | None:
        if not 0 <= self.cfg.bpe_dropout < 1:
            raise InputError("--bpe-dropout must be at least 0 and below 1")
        if self.cfg.bpe_dropout and not (self.pipeline and self.pipeline.codes):
            raise InputError(f"--bpe-dropout needs BPE codes, and {self.folder.path} has none")
        self._is_trained |= is_train
        if not (self.pipeline and (self.knows_slots or self.cfg.bpe_dropout)):
            return None
        seed = self.cfg.example_seed if is_train else None
        examples = Examples(dataset, self.pipeline, self.cfg, self.knows_slots, seed)
        dataset.set_epoch = examples.set_epoch
        return examples

    @property
    def knows_slots(self) -> bool:
        """Whether the model that is being trained is taught them, or every loaded one was."""
        if self._taught and not self._is_trained:
            return all(self._taught)
        return bool(self.pipeline and self.pipeline.has_slots and not self.cfg.no_copy)

    def state_dict(self) -> dict[str, str]:
        return identity_of(self) | ({"slots": "taught"} if self.knows_slots else {})

    def load_state_dict(self, saved: dict[str, str]) -> None:
        require_identity(self, saved)
        self._taught.append("slots" in saved)

    def build_tokenizer(self, args: Any) -> Any:
        if not self.pipeline:
            return super().build_tokenizer(args)
        self._refuse_second_pipeline("--tokenizer", args)
        # Sources are cut by the method below. That leaves this one --constraints, in the target.
        return PlainText(self.pipeline, self.cfg.target_lang)

    def training_side(self, lang: str) -> Any:
        """Its token ids, with no annotations. None in a folder that holds only dictionaries."""
        langs = self.cfg.source_lang, self.cfg.target_lang
        paths = (self.folder.path / f"train.{'-'.join(x)}.{lang}" for x in (langs, langs[::-1]))
        index = next((path for path in paths if Path(f"{path}.idx").is_file()), None)
        return load_indexed_dataset(str(index)) if index else None

    def training_lengths(self, most: int) -> Lengths:
        lang, folder = self.cfg.source_lang, self.folder
        sources = self.training_side(lang)
        lines = read_lines(folder.raw_path("train", lang)) if folder.has_text("train") else ()
        own = Lengths.of(sources.sizes if sources else [_LIKELY_LONGEST], most, lines, lang)
        theirs = folder.report.get("parent_lengths", {}).get(lang, (0, 0))
        usual, longest = (min(most, n) for n in map(max, (own.usual, own.longest), theirs))
        return Lengths(usual, longest, own.sentences)

    @property
    def raw_lines(self) -> RawLines | None:
        return self.inference.raw_lines if self.inference else None

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: Any) -> Any:
        if self.raw_lines:
            return self.raw_lines.read(lines)
        tokens, lengths = super().get_interactive_tokens_and_lengths(lines, encode_fn)
        for length in lengths:  # with no pipeline, there is no telling where a sentence ends
            self.lines_read += 1
            if length > self.cfg.max_source_positions:
                raise InputError(
                    f"input line {self.lines_read} has {length:,} tokens, over the limit of "
                    f"{self.cfg.max_source_positions:,}: split it into sentences"
                )
        return tokens, lengths

    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> Any:
        dataset = super().build_dataset_for_inference(*args, **kwargs)
        if self.raw_lines and self.raw_lines.holds(args[0]):
            dataset.collater = partial(self.raw_lines.collate, dataset)
        return dataset

    def inference_step(
        self, generator: Any, models: Any, sample: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        if self.inference and self.inference.takes_over():
            return self.inference.translate(generator, models, sample, kwargs.get("constraints"))
        results = super().inference_step(generator, models, sample, *args, **kwargs)
        # A blank line is only an end mark. Its translation is the same, and not an invention.
        for beam, length in zip(results, sample["net_input"]["src_lengths"].tolist(), strict=True):
            for hypothesis in beam if length == 1 else ():
                for key in ("tokens", "positional_scores"):
                    hypothesis[key] = hypothesis[key][-1:]
        return results

    def build_bpe(self, args: Any) -> Any:
        self._refuse_second_pipeline("--bpe", args)
        return super().build_bpe(args)

    def _refuse_second_pipeline(self, flag: str, args: Any) -> None:
        if self.pipeline and args is not None:
            raise InputError(f"{self.folder.path} holds its own text pipeline: leave out {flag}")

    def build_generator(self, models: Any, args: Any, *more: Any, **kwargs: Any) -> Any:
        args = copy.copy(args)
        # <unk> is not text, so it is not chosen unless the user has a plan for it.
        planned = getattr(args, "unkpen", 0) or getattr(args, "replace_unk", None)
        if self.pipeline and not planned:
            args.unkpen = math.inf
        # A forced word needs its real score, which a candidate box may not have.
        forces_words = getattr(args, "prefix_size", 0) or getattr(args, "constraints", None)
        for model in (model for model in models if forces_words and hasattr(model, "network")):
            model.network.words_a_step = 0
        if self.pipeline:
            limits = [model.max_positions() for model in models]
            most = utils.resolve_max_positions(self.max_positions(), *limits)[0]
            is_free = not any(getattr(args, name, 0) for name in ("prefix_size", "score_reference"))
            marker = self.marker(self.pipeline, is_free)
            self.inference = Inference(self, marker, most, reports=not self._is_trained)
        if self.inference and not self.datasets:
            self.inference.expect_raw_lines(splits=not (self.cfg.no_split or forces_words))
            limit = getattr(args, "max_len_a", None), getattr(args, "max_len_b", None)
            if limit == _FAIRSEQS_LIMIT and not forces_words:  # it would cut a long line short
                args.max_len_a = SEARCH["max_len_a"]
                args.max_len_b = max(SEARCH["max_len_b"], getattr(args, "min_len", 1))
        generator = super().build_generator(models, args, *more, **kwargs)
        if not can_replace(generator):
            return generator
        return Generator(generator, getattr(args, "nbest", None))

    def marker(self, pipeline: TextPipeline, is_free: bool = True) -> Marker:
        """A search that follows the reference's pieces is not free, and takes no slots."""
        cfg, glossary = self.cfg, None
        if cfg.glossary and not is_free:
            raise InputError("--glossary does not go with --prefix-size or --score-reference")
        if cfg.glossary:
            langs = cfg.source_lang, cfg.target_lang
            glossary = load_glossary(cfg.glossary, langs, cfg.glossary_encoding or None, pipeline)
        require_taught_alike(self._taught, is_free and not (cfg.no_copy or self._is_trained))
        knows_slots = self.knows_slots and bool(self._taught or self._is_trained)
        return Marker(pipeline, cfg.source_lang, knows_slots, is_free and not cfg.no_copy, glossary)
