"""The options of `--task memfusion_translation`."""

from dataclasses import dataclass, field

from fairseq.tasks.translation import TranslationConfig
from omegaconf import II


@dataclass
class MemfusionTranslationConfig(TranslationConfig):
    no_valid_bleu: bool = field(
        default=False, metadata={"help": "validate on the loss alone, without translating"}
    )
    no_split: bool = field(
        default=False, metadata={"help": "translate a raw line whole, unless it is very long"}
    )
    no_copy: bool = field(
        default=False,
        metadata={"help": "spell out numbers and identifiers, and teach no slots in training"},
    )
    glossary: str = field(default="", metadata={"help": "a file of terms and their translations"})
    glossary_encoding: str = field(default="", metadata={"help": "if the glossary is not UTF-8"})
    parent: str = field(
        default="", metadata={"help": "a run, checkpoint or model folder to take the weights from"}
    )
    bpe_dropout: float = field(
        default=0.0, metadata={"help": "the chance of passing over a merge, drawn in each epoch"}
    )
    bert_cache: str = field(
        default="", metadata={"help": "where to keep BERT's training vectors; default: DATA/cache"}
    )
    tokens_per_update: int = field(
        default=0, metadata={"help": "over all devices; --max-tokens then limits only one step"}
    )
    sentences_per_update: int = field(default=0, metadata={"help": "the same, in sentences"})
    bert_on_cpu: bool = II("common.cpu")
    run_folder: str = II("checkpoint.save_dir")
    example_seed: int = II("common.seed")
