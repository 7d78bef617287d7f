"""Registers each family of networks as a fairseq model, and each preset as an `--arch`.

The flags and Hydra keys are made from the family's own dataclass, so none is declared twice.
"""

import argparse
import dataclasses
from functools import partial
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model, register_model_architecture

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.cpu import keep_freed_memory
from fairseq_memfusion.models.config import Needs, flag
from fairseq_memfusion.models.families import (
    DEFAULT_SIZE,
    FAMILIES,
    build_network,
    config_class,
    configure,
)
from fairseq_memfusion.models.network import Vocabularies
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.model import NetworkModel

_TASK_OPTIONS = ("max_source_positions", "max_target_positions")  # the task declares these flags


def arch_of(cfg: Any) -> str:
    """From a model's Hydra settings, or its flags."""
    return getattr(cfg, "_name", None) or cfg.arch


def settings_of(arch: str, cfg: Any) -> Any:
    names = ["size", *(f.name for f in dataclasses.fields(config_class(arch)))]
    given = {name: getattr(cfg, name, None) for name in names}
    return configure(arch, **{name: value for name, value in given.items() if value is not None})


def _fill_in(arch: str, cfg: Any) -> None:
    """Write out every setting, so that a checkpoint does not depend on today's defaults."""
    for name, value in vars(settings_of(arch, cfg)).items():
        setattr(cfg, name, value)
    cfg.size = getattr(cfg, "size", None) or DEFAULT_SIZE


def _register_family(name: str, config: Any) -> None:
    options = dataclasses.fields(config)

    class Model(NetworkModel):
        @classmethod
        def add_args(cls, parser: argparse.ArgumentParser) -> None:
            sizes = tuple(config.SIZES)
            parser.add_argument("--size", choices=sizes, help=f"default: {DEFAULT_SIZE}")
            for option in options:
                name, text = flag(option.name), option.metadata["help"]
                if option.type is bool:  # with a --no- form, to undo what a recipe switches on
                    parser.add_argument(name, action=argparse.BooleanOptionalAction, help=text)
                elif option.name not in _TASK_OPTIONS:
                    choices = option.metadata["choices"]
                    parser.add_argument(name, type=option.type, choices=choices, help=text)

        @classmethod
        def build_model(cls, cfg: Any, task: Any) -> NetworkModel:
            arch = arch_of(cfg)
            if arch not in ARCHITECTURES:
                raise InputError(f"{arch} is a family: `memfusion list` shows its architectures")
            settings = settings_of(arch, cfg)
            source, target = task.source_dictionary, task.target_dictionary
            if settings.share_all_embeddings and source != target:
                raise InputError("--share-all-embeddings needs one dictionary for both languages")
            if settings.right_to_left and not hasattr(task, "annotator"):
                raise InputError(
                    "a right-to-left model would give its words backwards here: give --task "
                    "memfusion_translation"
                )
            keep_freed_memory()
            sizes, identities = (0, 0), {}
            if (needs := settings.needs()) != Needs():
                if not hasattr(task, "annotator"):
                    raise InputError(
                        f"{arch} reads more than tokens here: give --task memfusion_translation"
                    )
                task.annotator.require(needs, arch)
                sizes, identities = task.annotator.sizes(), task.annotator.identities(needs)
            words = Vocabularies(len(source), len(target), target.pad(), source.eos(), *sizes)
            lengths = settings.max_source_positions, settings.max_target_positions
            return cls(build_network(arch, settings, words), task, lengths, identities)

    # Hydra fills in defaults before a preset runs, so None stands for "not given".
    kinds = {"size": str} | {option.name: option.type for option in options}
    unset = [(key, Optional[kind], None) for key, kind in kinds.items()]  # noqa: UP045
    hydra_config = dataclasses.make_dataclass(config.__name__, unset, bases=(FairseqDataclass,))
    Model.__name__ = f"Memfusion{name.title()}Model"
    register_model(f"memfusion_{name}", dataclass=hydra_config)(Model)


for _name, _family in FAMILIES.items():
    _register_family(_name, _family.config)
for _name, _preset in ARCHITECTURES.items():
    register_model_architecture(f"memfusion_{_preset.family}", _name)(partial(_fill_in, _name))
