#!/usr/bin/env bash
# The residual-flow paper's setting on your text: word vocabularies, every split cut by length, its
# SGD recipe, and an ensemble of each of the plain and the residual model. That needs a GPU; add
# `--size tiny` on a laptop. For its two-layer runs, add for example
#   --encoder-layers 2 --decoder-layers 2 --lr 0.4 --uniform-init 0.08,default
#
#   [SRC=en TGT=de MAX_WORDS=40 MODELS=5] run.sh TRAIN VALID TEST OUT [any train.sh flag]
set -euo pipefail
if (($# < 4)); then
  echo "usage: [SRC=en TGT=de MAX_WORDS=40 MODELS=5] $0 TRAIN VALID TEST OUT [any train.sh flag]" >&2
  exit 2
fi
root=$(dirname "$(readlink -f "$0")")/../..
out=$4

"$root/preprocess.sh" --src "${SRC:-en}" --tgt "${TGT:-de}" --train "$1" --valid "$2" --test "$3" \
  --words --vocab-size 160000 80000 --max-length "${MAX_WORDS:-40}" --cut-held-out --out "$out/data"
for arch in lstm_sutskever lstm_residual_sutskever; do
  runs=()
  for seed in $(seq "${MODELS:-5}"); do
    run=$out/$arch-$seed
    "$root/train.sh" "$out/data" "$run" --arch "$arch" --recipe residual-flow --seed "$seed" "${@:5}"
    "$root/evaluate.sh" "$run"
    runs+=("$run")
  done
  if ((${#runs[@]} > 1)); then
    "$root/evaluate.sh" "${runs[0]}" --ensemble "${runs[@]:1}"
  fi
done
