"""The settings of the recurrent family."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.recurrent import DECODER_CELLS
from fairseq_memfusion.models.config import Needs, NetworkConfig, option
from fairseq_memfusion.models.presets import recurrent_size

CONTEXTS = ("none", "fixed", "additive", "syntax")


@dataclass
class RecurrentConfig(NetworkConfig):
    SIZES: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": recurrent_size(1, 256),
        "small": recurrent_size(1, 512),
        "base": recurrent_size(2, 512),
    }

    cell: str = option("lstm", "the recurrent cell of both sides", tuple(DECODER_CELLS))
    encoder_layers: int = option(2, "number of encoder layers")
    encoder_hidden_size: int = option(0, "cells in each direction (default: as the embeddings)")
    encoder_bidirectional: bool = option(False, "the encoder reads in both directions")
    decoder_layers: int = option(2, "number of decoder layers")
    decoder_hidden_size: int = option(0, "cells in a decoder layer (default: as the embeddings)")
    dropout: float = option(0.1, "dropout on the embeddings, between layers and on the output")
    context: str = option("none", "what the decoder reads of the source at each step", CONTEXTS)

    reverse_source: bool = option(False, "the encoder reads the source's words last to first")
    residual_embedding: bool = option(False, "add the decoder's input embedding to its output")
    uniform_init: str = option("", "start weights in ±this; by layer as 0.08,0.06 or 0.08,default")

    multichannel: bool = option(False, "the first encoder layer has an external memory")
    tag_dim: int = option(0, "width of a two-way GRU over part-of-speech tags", least=0)

    source_bert: str = option("", "a BERT's name or folder, for contextual source vectors")
    target_bert: str = option("", "a BERT's name or folder, to start the target embeddings")
    relative_positions: bool = option(False, "self-attention over the encoder's states")
    max_relative_distance: int = option(16, "where relative positions are clipped")
    pruning_attention: bool = option(False, "multi-head attention to the important tokens")
    kept_share: float = option(0.75, "share of a source's tokens that pruning keeps")
    attention_heads: int = option(8, "heads of the self-attention and the pruning attention")
    attention_dim: int = option(256, "width of all those heads together")
    candidate_box: bool = option(False, "train a cheap scorer that proposes each step's words")
    candidate_words: int = option(10, "words in the box; 0 decodes without it", least=0)
    candidate_rank: int = option(64, "width of the box's scorer")

    def __post_init__(self) -> None:
        self.encoder_hidden_size = self.encoder_hidden_size or self.encoder_embed_dim
        self.decoder_hidden_size = self.decoder_hidden_size or self.decoder_embed_dim
        super().__post_init__()
        for name in ("source_bert", "target_bert"):
            if (bert := getattr(self, name)) and Path(bert).is_dir():
                setattr(self, name, str(Path(bert).resolve()))  # translation starts anywhere
        self.uniform_init = str(self.uniform_init)  # Hydra reads 0.08 as a number
        self.init_ranges()
        self._check_widths()

    def _check_widths(self) -> None:
        if not self.attends_in_turn:
            sizes = "decoder_hidden_size", "decoder_embed_dim"
            if self.residual_embedding:
                self.require_equal(*sizes, "to add the embedding to the output")
            if self.ties_output:
                self.require_equal(
                    *sizes,
                    "to tie the output layer: set both, or pass --no-share-all-embeddings "
                    "--no-share-decoder-input-output-embed",
                )
        if self.multichannel:
            self.require_equal("encoder_hidden_size", "encoder_embed_dim", "for --multichannel")
            if self.cell != "gru":
                raise InputError("--multichannel needs --cell gru")
            if not (self.attends_in_turn or self.pruning_attention):
                raise InputError("--multichannel needs attention to read it: --context additive")
        if self.attention_dim % self.attention_heads:
            raise InputError("--attention-dim must be a multiple of --attention-heads")

    def init_ranges(self) -> list[float | None]:
        """For each layer; the last serves any further ones. None is torch's own start."""
        try:
            parts = self.uniform_init.split(",") if self.uniform_init else ["default"]
            ranges = [None if part.strip() == "default" else float(part) for part in parts]
        except ValueError:
            ranges = [0.0]
        if not all(bound is None or 0 < bound < math.inf for bound in ranges):
            raise InputError(
                f"--uniform-init is {self.uniform_init!r}, and must be a positive number or "
                "`default` for each layer, such as 0.08 or 0.08,0.06 or 0.08,default"
            )
        if len(ranges) > (layers := max(self.encoder_layers, self.decoder_layers)):
            raise InputError(
                f"--uniform-init has {len(ranges)} values, for a depth of {layers}: "
                "set --encoder-layers and --decoder-layers"
            )
        return ranges

    def needs(self) -> Needs:
        return Needs(tags=self.tag_dim > 0, heads=self.context == "syntax", bert=self.source_bert)

    @property
    def attends_in_turn(self) -> bool:
        """Whether a step of the decoder's first layer waits for the attention before it."""
        return self.context in ("additive", "syntax")

    @property
    def states_dim(self) -> int:
        return self.encoder_hidden_size * (2 if self.encoder_bidirectional else 1)

    @property
    def annotation_dim(self) -> int:
        return self.states_dim + 2 * self.tag_dim

    @property
    def output_dim(self) -> int:
        return self.decoder_embed_dim if self.attends_in_turn else self.decoder_hidden_size
