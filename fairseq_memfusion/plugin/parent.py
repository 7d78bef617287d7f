"""`--parent`: the trained model whose weights a new run starts from."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq.data.data_utils import infer_language_pair

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import flag
from fairseq_memfusion.models.families import config_class, configure
from fairseq_memfusion.models.inheritance import inherit, inherited_settings, require_inheritable
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.architectures import arch_of, settings_of
from fairseq_memfusion.plugin.model import NetworkModel
from fairseq_memfusion.plugin.trained import DataIsGone, Trained
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.flags import Flags
from fairseq_memfusion.runs.trained import checkpoint_of
from fairseq_memfusion.search.folder import BERT_FOLDER, MODEL_FILE, ModelFolder
from fairseq_memfusion.search.networks import load_networks


class Parent:
    def __init__(self, path: Path, data: Path) -> None:
        """`path` is a run, a checkpoint or a model folder, and `data` is the new run's."""
        self.path = path
        if (path / MODEL_FILE).is_file():
            folder = ModelFolder(path)
            record, (steps, annotators) = folder.record, load_networks([folder], "cpu")
            self._network, self.arch = steps.networks[0], record.arch
            self._config = configure(record.arch, **record.settings)
            if self._config.needs().bert:
                self._config.source_bert = str(path.resolve() / BERT_FOLDER)
            self._langs = record.source_lang, record.target_lang
            self._symbols = list(map(folder.pipeline.symbols, self._langs))
        else:
            trained = _trained(checkpoint_of(path), data)
            self._network, self.arch, self._config = trained.network, trained.arch, trained.config
            self._langs, annotators = trained.langs, [trained.task.annotator]
            self._symbols = _symbols(trained.task)
        needs = self._config.needs()
        self._identities = annotators[0].identities(needs) if annotators else {}

    def size(self) -> str:
        """The nearest, for the recipe to choose a learning rate by."""
        sizes, width = config_class(self.arch).SIZES, self._config.decoder_embed_dim
        return min(sizes, key=lambda name: abs(sizes[name]["decoder_embed_dim"] - width))

    def flags(self, arch: str, size: str) -> Flags:
        """Those that give that architecture the parent's shape. False undoes a recipe's switch."""
        if config_class(arch) is not config_class(self.arch):
            return {}
        usual = vars(configure(arch, size))
        own = ARCHITECTURES[arch].settings if arch != self.arch else {}
        bert = self._config.needs().bert
        return ({"--source-bert": bert} if bert else {}) | {
            flag(name if value is not False else f"no_{name}"): True if value is False else value
            for name, value in inherited_settings(self._config).items()
            if name not in own
            and (value != usual[name] or name.startswith("share") or "norm" in name)
        }

    def require_fit(self, config: Any, task: Any) -> None:
        try:
            require_inheritable(config, self._config)
        except InputError as error:
            raise InputError(f"{self.path} cannot be the parent: {error}") from None
        for ours, theirs in zip(_symbols(task), self._symbols, strict=True):
            if ours[: len(theirs)] != theirs:
                raise InputError(
                    f"{self.path} knows other words than {task.cfg.data} has: prepare the corpus "
                    f"with preprocess.sh --parent {self.path}, from {' to '.join(self._langs)}"
                )

    def start(self, model: Any, cfg: Any, task: Any) -> None:
        if not isinstance(model, NetworkModel):
            raise InputError("--parent takes one of our architectures: see `memfusion list`")
        self.require_fit(settings_of(arch_of(cfg), cfg), task)
        try:
            model.require_same_inputs({f"{k}_identity": x for k, x in self._identities.items()})
            inherit(model.network, self._network, *_symbols(task))
        except InputError as error:
            raise InputError(f"{self.path} cannot be the parent: {error}") from None


def require_same_network(path: str, checkpoint: dict[str, Any], config: Any) -> None:
    """For fairseq's own flags, which load any weights that fit, whatever they were trained in."""
    saved = checkpoint.get("cfg", {}).get("model")
    if isinstance(saved, dict) and (arch := saved.get("_name")) in ARCHITECTURES:
        try:
            require_inheritable(config, settings_of(arch, Namespace(**saved)))
        except InputError as error:
            raise InputError(f"{path} cannot begin this run: {error}") from None


def _symbols(task: Any) -> list[list[str]]:
    return [task.src_dict.symbols, task.tgt_dict.symbols]


def _trained(checkpoint: Path, data: Path) -> Trained:
    langs = DataFolder(data).direction(None, None)
    try:
        return Trained(checkpoint, None, langs if all(langs) else infer_language_pair(data))
    except DataIsGone:
        try:
            return Trained(checkpoint, data)  # it may be the same folder, moved
        except InputError:
            raise InputError(
                f"{checkpoint}: its data folder is gone; put its dict.*.txt beside it"
            ) from None
