#!/usr/bin/env bash
# The N-Seq2Seq paper's tables on your Chinese-English text: the plain LSTM, each part alone, its two
# sets of three, all four, and a Transformer. It ends in OUT/report.html, whose baseline is the first
# of PARTS. That needs a GPU; add `--size tiny` on a laptop. It needs the `bert` extra too. The
# paper's BERT is WoBERT: give its name or folder as BERT. Run it again to go on.
set -euo pipefail
usage='SEEDS=3 BERT=google-bert/bert-base-chinese PARTS="none bert+box transformer ..."'
# shellcheck source=examples/common/runs.sh
source "$(dirname "$(readlink -f "$0")")/../common/runs.sh"
all=(none bert positions pruning box bert+pruning+box bert+positions+box bert+positions+pruning+box)
for parts in ${PARTS:=${all[*]} transformer}; do
  if [[ ! +$parts =~ ^(\+transformer|(\+(none|bert|positions|pruning|box))+)$ ]]; then
    echo "error: PARTS has $parts: give none or transformer, or join bert, positions, pruning" \
      "and box with +" >&2
    exit 2
  fi
done
bert=${BERT:-google-bert/bert-base-chinese}
# Now, and not after hours of the runs that do without it.
[[ $PARTS != *bert* ]] || python -c '
import sys
from fairseq_memfusion import InputError
from fairseq_memfusion.pretrained.loading import load_config
try:
    load_config(sys.argv[1])
except InputError as error:
    sys.exit(f"error: {error}")' "$bert"

prepare --src zh --tgt en
runs=()
for parts in $PARTS; do
  flags=(--arch nseq2seq --recipe n-seq2seq)
  [[ $parts != *bert* ]] || flags+=(--source-bert "$bert")
  [[ $parts == *positions* ]] || flags+=(--no-relative-positions)
  [[ $parts == *pruning* ]] || flags+=(--no-pruning-attention)
  [[ $parts == *box* ]] || flags+=(--no-candidate-box)
  # The paper gives it no recipe. Like the others, it is not taught to copy.
  [[ $parts != transformer ]] || flags=(--arch transformer_baseline --size base --no-copy)
  train "$parts" "${flags[@]}"
done
report report "${runs[@]}"
