#!/usr/bin/env bash
# Does the memory help on your English-Chinese text? At size tiny, with the default recipe and equal
# updates: the baseline, the four fusions, memory depths 1 and 2, a residual around the GRU, a two-way
# GRU, and a baseline widened to the flagship's parameter count. The baseline and the flagship get
# twice the seeds. It ends in OUT/report.html, which also has BLEU by source length. Run it again to
# go on.
set -euo pipefail
usage='SEEDS=1'
SEEDS=${SEEDS:-1}
# shellcheck source=examples/common/runs.sh
source "$(dirname "$(readlink -f "$0")")/../common/runs.sh"

prepare --src en --tgt zh
runs=()
for model in baseline memgru_cat; do
  SEEDS=$((2 * SEEDS)) train "$model" --arch "transformer_$model" --size tiny
done
train widened --arch transformer_baseline --size tiny --{en,de}coder-ffn-embed-dim=768
for fusion in gate mean attn; do
  train "memgru_$fusion" --arch "transformer_memgru_$fusion" --size tiny
done
for depth in 1 2; do
  train "depth$depth" --arch transformer_memgru_cat --size tiny --memory-layers "$depth"
done
train residual --arch transformer_memgru_cat --size tiny --memory-residual
train twoway --arch transformer_memgru_cat --size tiny --memory-bidirectional
report report "${runs[@]}"
