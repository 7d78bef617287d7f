"""Turns an architecture's name, a size and the user's settings into a network."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import flag
from fairseq_memfusion.models.network import Network, Vocabularies
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.models.recurrent import Recurrent
from fairseq_memfusion.models.recurrent_config import RecurrentConfig
from fairseq_memfusion.models.transformer import Transformer
from fairseq_memfusion.models.transformer_config import TransformerConfig

DEFAULT_SIZE = "base"


@dataclass(frozen=True)
class Family:
    config: Any  # a dataclass of options, with a table of SIZES
    network: Callable[[Any, Vocabularies], Network]


FAMILIES = {
    "transformer": Family(TransformerConfig, Transformer),
    "recurrent": Family(RecurrentConfig, Recurrent),
}


def config_class(arch: str) -> Any:
    return FAMILIES[ARCHITECTURES[arch].family].config


def configure(arch: str, size: str = DEFAULT_SIZE, **settings: Any) -> Any:
    """The user's settings win over the preset's, and those over the size's."""
    preset, config = ARCHITECTURES[arch], config_class(arch)
    _check_choice("size", size, tuple(config.SIZES))
    for option in fields(config):
        if option.metadata["choices"] and option.name in settings:
            _check_choice(option.name, settings[option.name], option.metadata["choices"])
    return config(**((config.SIZES | preset.sizes)[size] | preset.settings | settings))


def build_network(arch: str, config: Any, vocabularies: Vocabularies) -> Network:
    network = FAMILIES[ARCHITECTURES[arch].family].network(config, vocabularies)
    network.right_to_left = config.right_to_left
    return network


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag(name)} is {value!r}, and must be one of {', '.join(choices)}")
