"""A small corpus, and the ways in and out of preprocess.sh."""

from fairseq_memfusion.text.lines import read_lines

TRAIN = [(f"Relay K{n} trips at {n} A.", f"继电器 K{n} 在 {n} A 时跳闸。") for n in range(100)]
TRAIN += [(" a\rb\u2028c  <s> </s> <unk> @@ madeupword0000\r", "\u3000继电器\xa0<pad> ￭␣␛ ")]


def write_table(path, pairs):
    path.write_bytes("".join(f"{source}\t{target}\n" for source, target in pairs).encode())
    return path


def raw_pairs(data, split):
    sides = (read_lines(data / "raw" / f"{split}.{side}") for side in ("src", "tgt"))
    return list(zip(*sides, strict=True))
