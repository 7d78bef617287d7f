#!/usr/bin/env bash
# The memory-fusion paper's setting on your English-Chinese text: whole words, its recipe, and
# the baseline beside the flagship. That needs a GPU; add `--size tiny` on a laptop.
#   run.sh TRAIN VALID TEST OUT [any train.sh flag]
set -euo pipefail
if (($# < 4)); then
  echo "usage: $0 TRAIN VALID TEST OUT [any train.sh flag]" >&2
  exit 2
fi
root=$(dirname "$(readlink -f "$0")")/../..
out=$4

"$root/preprocess.sh" --src en --tgt zh --train "$1" --valid "$2" --test "$3" \
  --words --vocab-size 44000 --max-length 100 --out "$out/data"
for arch in transformer_baseline transformer_memgru_cat; do
  "$root/train.sh" "$out/data" "$out/$arch" --arch "$arch" --recipe memory-fusion "${@:5}"
  "$root/evaluate.sh" "$out/$arch"
done
