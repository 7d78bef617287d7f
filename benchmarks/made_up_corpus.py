"""Sentence pairs with the lengths and word frequencies of real text, for runs that have no data."""

from pathlib import Path

import numpy as np

_LONGEST = 100  # words


def write_corpus(folder: Path, pairs: dict[str, int], words: int, usual_length: int) -> list[str]:
    """Writes each split and one dictionary, and returns the flags that preprocess.sh needs.

    A target is its source with each word swapped for a fixed other, then cut short or begun
    again: a model can learn it, and a batch is padded as a real one is.
    """
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(3, words + 3)  # Zipf's law
    dictionary = folder / "words.txt"
    dictionary.write_text("".join(f"w{word} 1\n" for word in range(words)))
    flags = ["--src", "en", "--tgt", "de", "--tokenized", "--words"]
    flags += ["--src-dict", str(dictionary), "--tgt-dict", str(dictionary)]
    for split, count in pairs.items():
        lengths = rng.lognormal(np.log(usual_length), 0.5, count).round().clip(2, _LONGEST)
        target_lengths = (lengths * rng.lognormal(0, 0.15, count)).round().clip(2, _LONGEST)
        text = rng.choice(words, int(lengths.sum()), p=frequencies / frequencies.sum())
        sources = np.split(text, lengths.cumsum().astype(int)[:-1])
        with (folder / f"{split}.tsv").open("w") as file:
            for source, length in zip(sources, target_lengths, strict=True):
                sides = source, np.resize((source + 1) % words, int(length))
                print(*(" ".join(f"w{word}" for word in s) for s in sides), sep="\t", file=file)
        flags += [f"--{split}", str(folder / f"{split}.tsv")]
    return flags
