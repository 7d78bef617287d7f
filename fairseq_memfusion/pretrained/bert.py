"""A frozen Hugging Face BERT, read in terms of our own pieces."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_memfusion.pretrained.loading import (
    load_config,
    load_encoder,
    load_tokenizer,
    save_parts,
)
from fairseq_memfusion.pretrained.table import fit_width
from fairseq_memfusion.pretrained.tokens import Span, Token, Tokenizer
from fairseq_memfusion.text.subwords import piece_text

Window = tuple[int, ...]  # token ids from [CLS] to [SEP]

_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 384, 16384
_SETTINGS_PROBE = "Café 中 A"  # its tokens show whether case and accents are kept


class Bert:
    """`name` is a hub name or a folder. The tokenizer and weights load when first needed."""

    def __init__(self, name: str) -> None:
        self.name = str(name)
        self._config = load_config(self.name)
        self.dim: int = self._config.hidden_size
        self.device = torch.device("cpu")

    def to(self, device: torch.device | str) -> "Bert":
        """Choose where the encoder runs. Results always come back on the CPU."""
        self.device = torch.device(device)
        return self

    def vectors(self, lines: Sequence[str], spans: Sequence[Sequence[Span]]) -> list[Tensor]:
        """For each line, float16 [pieces + 1, dim]: the mean last-layer state of the tokens that
        overlap each piece's characters (zeros if none does), then the state of [SEP]."""
        tokens = [self._tokenizer.cut(line) for line in lines]
        windows = [list(self._windows(line)) for line in tokens]
        result = []
        with torch.autocast("cpu", enabled=False):  # the caller's precision is not BERT's
            states = self._states(window for line in windows for window, _ in line)
            for line, parts, pieces in zip(tokens, windows, spans, strict=True):
                own = torch.cat([states[window][kept] for window, kept in parts])
                end = states[parts[-1][0]][-1:]
                result.append(torch.cat([_shares(pieces, line) @ own, end]).half())
        return result

    def static_table(self, symbols: Sequence[str], dim: int) -> tuple[Tensor, Tensor]:
        """Starting embeddings [symbols, dim] from BERT's input table, and which symbols it knows.
        The rows of the others are zeros."""
        cut, unknown = self._tokenizer.cut, self._tokenizer.unknown
        ids = [[t.id for t in cut(piece_text(symbol)[0]) if t.id != unknown] for symbol in symbols]
        known = torch.tensor([bool(row) for row in ids], dtype=torch.bool)
        table = torch.zeros(len(symbols), dim)
        if known.any():
            weight = self._encoder.get_input_embeddings().weight.cpu()
            table[known] = fit_width(torch.stack([weight[row].mean(0) for row in ids if row]), dim)
        return table, known

    def save(self, folder: Path) -> None:
        """As a folder from which the same BERT loads, with its weights as safetensors."""
        save_parts(folder, load_tokenizer(self.name, self._config), self._encoder)

    def fingerprint(self) -> str:
        """Identifies the weights and the vocabulary, wherever and however they are stored."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        # With no names or order, which versions of transformers are free to change.
        weights = sorted(
            hashlib.sha256(weight.cpu().contiguous().numpy().data).hexdigest()
            for weight in self._encoder.parameters()
        )
        vocabulary = sorted(self._tokenizer.vocabulary.items())
        probe = [token.id for token in self._tokenizer.cut(_SETTINGS_PROBE)]
        return hashlib.sha256(json.dumps([weights, vocabulary, probe]).encode()).hexdigest()

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(load_tokenizer(self.name, self._config))

    @cached_property
    def _encoder(self) -> Any:
        return load_encoder(self.name)

    @cached_property
    def _window_size(self) -> int:
        """How many tokens fit between [CLS] and [SEP]."""
        positions = getattr(self._config, "max_position_embeddings", 512)
        # RoBERTa numbers its positions from just after its padding's.
        padding = getattr(getattr(self._encoder, "embeddings", None), "padding_idx", -1)
        return min(positions - padding - 1, self._tokenizer.max_length) - 2

    def _windows(self, tokens: Sequence[Token]) -> Iterator[tuple[Window, slice]]:
        """Overlapping windows and the part of each to keep, so that no token lacks context."""
        ids, size = [token.id for token in tokens], self._window_size
        done = 0
        while True:
            start = max(0, min(done - size // 4, len(ids) - size))
            last = start + size >= len(ids)
            end = len(ids) if last else start + size - size // 4
            window = (self._tokenizer.cls, *ids[start : start + size], self._tokenizer.sep)
            yield window, slice(1 + done - start, 1 + end - start)
            if last:
                return
            done = end

    def _states(self, windows: Iterable[Window]) -> dict[Window, Tensor]:
        """The last layer's output for each distinct window, run in batches of like length."""
        encoder = self._encoder.to(self.device)
        budget = _CPU_BATCH_TOKENS if self.device.type == "cpu" else _GPU_BATCH_TOKENS
        padding = self._config.pad_token_id or 0
        waiting = sorted(dict.fromkeys(windows), key=len)
        states = {}
        while waiting:
            width = len(waiting[-1])
            batch = [waiting.pop() for _ in range(min(len(waiting), max(1, budget // width)))]
            ids = torch.tensor([window + (padding,) * (width - len(window)) for window in batch])
            mask = torch.arange(width) < torch.tensor([[len(window)] for window in batch])
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                output = encoder(ids.to(self.device), attention_mask=mask.long().to(self.device))
            for window, rows in zip(batch, output[0].cpu(), strict=True):
                states[window] = rows[: len(window)]
        return states


def _shares(pieces: Sequence[Span], tokens: Sequence[Token]) -> Tensor:
    """[pieces, tokens]: the weights that average the tokens which overlap each piece."""
    ours = torch.tensor(pieces).view(-1, 1, 2)
    theirs = torch.tensor([(token.start, token.end) for token in tokens]).view(1, -1, 2)
    overlap = ours[..., 0].maximum(theirs[..., 0]) < ours[..., 1].minimum(theirs[..., 1])
    return overlap / overlap.sum(1, keepdim=True).clamp(min=1)
