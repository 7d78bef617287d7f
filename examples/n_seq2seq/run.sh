#!/usr/bin/env bash
# The N-Seq2Seq paper's ablation on your Chinese-English text: the plain LSTM, each part alone, its
# two sets of three, and all four. That needs a GPU; add `--size tiny` on a laptop. It needs the
# `bert` extra too. The paper's BERT is WoBERT: give its name or folder as BERT.
#
#   [BERT=google-bert/bert-base-chinese PARTS="none bert+box ..."] run.sh TRAIN VALID TEST OUT [any train.sh flag]
set -euo pipefail
if (($# < 4)); then
  echo "usage: [BERT=NAME PARTS='none bert+box ...'] $0 TRAIN VALID TEST OUT [any train.sh flag]" >&2
  exit 2
fi
root=$(dirname "$(readlink -f "$0")")/../..
out=$4
all=(none bert positions pruning box bert+pruning+box bert+positions+box bert+positions+pruning+box)
for parts in ${PARTS:-}; do
  if [[ ! +$parts =~ ^(\+(none|bert|positions|pruning|box))+$ ]]; then
    echo "error: PARTS has $parts: give none, or join bert, positions, pruning and box with +" >&2
    exit 2
  fi
done

"$root/preprocess.sh" --src zh --tgt en --train "$1" --valid "$2" --test "$3" --out "$out/data"
for parts in ${PARTS:-${all[@]}}; do
  flags=(--arch nseq2seq --recipe n-seq2seq)
  [[ $parts != *bert* ]] || flags+=(--source-bert "${BERT:-google-bert/bert-base-chinese}")
  [[ $parts == *positions* ]] || flags+=(--no-relative-positions)
  [[ $parts == *pruning* ]] || flags+=(--no-pruning-attention)
  [[ $parts == *box* ]] || flags+=(--no-candidate-box)
  "$root/train.sh" "$out/data" "$out/$parts" "${flags[@]}" "${@:5}"
  "$root/evaluate.sh" "$out/$parts"
done
