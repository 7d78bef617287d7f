"""The settings that every family of networks has."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from fairseq_memfusion.errors import InputError

# How the settings end that no weight depends on. A BERT may move: a model checks it is the same.
FREE_TO_CHANGE = ("dropout", "source_positions", "target_positions", "_bert", "candidate_words")


def option(default: Any, help: str, choices: tuple[str, ...] | None = None, least: int = 1) -> Any:
    """A setting of a network. It becomes a fairseq flag and a Hydra key of the same name."""
    return field(default=default, metadata={"help": help, "choices": choices, "least": least})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Needs:
    """What a network must be told of a source besides its tokens."""

    tags: bool = False
    heads: bool = False
    bert: str = ""


@dataclass
class NetworkConfig:
    SIZES: ClassVar[dict[str, dict[str, Any]]]

    encoder_embed_dim: int = option(512, "width of the source embeddings")
    decoder_embed_dim: int = option(512, "width of the target embeddings")
    share_decoder_input_output_embed: bool = option(False, "tie the output layer to the embeddings")
    share_all_embeddings: bool = option(False, "one table for both sides and the output layer")
    right_to_left: bool = option(False, "write each translation from its end")
    max_source_positions: int = option(1024, "longest source, in tokens")
    max_target_positions: int = option(1024, "longest target, in tokens")

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            if type(value) is int and value < (least := setting.metadata["least"]):
                raise InputError(f"{flag(name)} is {value}, and must be at least {least}")
            if name.endswith("dropout") and not 0 <= value < 1:
                raise InputError(f"{flag(name)} is {value}, and must be at least 0 and below 1")
            if name.endswith("_share") and not 0 < value <= 1:
                raise InputError(f"{flag(name)} is {value}, and must be above 0 and at most 1")
        if self.share_all_embeddings:
            self.require_equal(
                "encoder_embed_dim",
                "decoder_embed_dim",
                "to share all embeddings: set both, or pass --no-share-all-embeddings",
            )

    def require_equal(self, one: str, other: str, reason: str) -> None:
        values = getattr(self, one), getattr(self, other)
        if values[0] != values[1]:
            raise InputError(
                f"{flag(one)} ({values[0]}) and {flag(other)} ({values[1]}) must be equal {reason}"
            )

    @property
    def ties_output(self) -> bool:
        return self.share_all_embeddings or self.share_decoder_input_output_embed

    def needs(self) -> Needs:
        return Needs()
