#!/usr/bin/env bash
# The residual-flow paper's tables on your text, with word vocabularies and its SGD recipe. Every
# split is cut to each of MAX_WORDS, so each length has its own test set and folder, OUT/wordsN:
#   one-layer   SEEDS plain and residual models, in report.html, and their two ensembles, in
#               ensembles.html (its Tables 3 and 4)
#   two-layers  at the first length, two runs at each of RATES. They start uniformly in the first
#               layer only (Tables 5 and 6), in both (7), or with a narrower second layer (8). Each
#               rate gets two_layers_RATE.html. RATES="" leaves these out
# That needs a GPU; add `--size tiny` on a laptop. Run it again to go on.
set -euo pipefail
usage='SRC=en TGT=de SEEDS=5 MAX_WORDS="10 20 30 40" RATES="0.3 0.4 0.5 0.7"'
SEEDS=${SEEDS:-5}
# shellcheck source=examples/common/runs.sh
source "$(dirname "$(readlink -f "$0")")/../common/runs.sh"
top=$out
rates=${RATES-0.3 0.4 0.5 0.7}

one_layer() {
  local arch all=() ensembles=()
  for arch in lstm_sutskever lstm_residual_sutskever; do
    runs=()
    train "$arch" --arch "$arch" --recipe residual-flow
    all+=("${runs[@]}")
    if ((${#runs[@]} > 1)); then
      score "${runs[0]}" --ensemble "${runs[@]:1}"
      ensembles+=("${runs[0]}/test.ensemble.json")
    fi
  done
  report ensembles "${ensembles[@]}"
  report report "${all[@]}"
}

two_layers() {
  local SEEDS=$((SEEDS > 1 ? 2 : 1)) second
  local flags=(--recipe residual-flow --encoder-layers 2 --decoder-layers 2 --lr "$1" --uniform-init)
  runs=()
  for second in default 0.08; do
    train "plain_lr$1_second_$second" --arch lstm_sutskever "${flags[@]}" "0.08,$second"
  done
  for second in default 0.08 0.06 0.07; do
    train "residual_lr$1_second_$second" --arch lstm_residual_sutskever "${flags[@]}" "0.08,$second"
  done
  report "two_layers_$1" "${runs[@]}"
}

for words in ${MAX_WORDS:-10 20 30 40}; do
  out=$top/words$words
  prepare --src "${SRC:-en}" --tgt "${TGT:-de}" --words --vocab-size 160000 80000 \
    --max-length "$words" --cut-held-out
  one_layer
  for rate in $rates; do
    two_layers "$rate"
  done
  rates=
done
