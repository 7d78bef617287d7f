"""A text pipeline for a fairseq data folder that the user made without us."""

from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.dictionary import Dictionary, dictionary_path, read_dictionary
from fairseq_memfusion.text.languages import file_code
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.subwords import CONTINUED, read_codes


def foreign_pipeline(folder: Path, source: str, target: str, codes: Path | None) -> TextPipeline:
    """It takes and gives words with spaces between them, as the user's own tokenizer does."""
    paths = {file_code(lang): dictionary_path(folder, lang) for lang in (source, target)}
    dictionaries = {lang: read_dictionary(path) for lang, path in paths.items()}
    for lang, symbols in dictionaries.items():
        if sum(symbol.startswith("▁") for symbol in symbols) > len(symbols) / 20:
            raise InputError(f"{paths[lang]} is of SentencePiece, which a model folder cannot hold")
    symbols = dictionaries[file_code(source)]
    if not codes and has_subwords(symbols):
        raise InputError(f"{paths[file_code(source)]} holds subwords: give their --bpe-codes")
    by_language = {file_code(source): _codes_for(symbols, codes)} if codes else None
    return TextPipeline(
        source, target, tokenized=True, codes=by_language, dictionaries=dictionaries
    )


def has_subwords(symbols: Dictionary) -> bool:
    return sum(symbol.endswith(CONTINUED) for symbol in symbols) > len(symbols) / 100


def _codes_for(symbols: Dictionary, path: Path) -> list[str]:
    codes = read_codes(path)
    made = {line.replace(" ", "").replace("</w>", " ") for line in codes}
    pieces = [s.removesuffix(CONTINUED) if s.endswith(CONTINUED) else f"{s} " for s in symbols]
    merged = [piece for piece in pieces if len(piece.strip()) > 1]
    if sum(piece in made for piece in merged) < 0.8 * len(merged) - 8:  # 7 may be madeupword0000
        raise InputError(f"{path}: these codes did not make the source dictionary's subwords")
    return codes
