#!/usr/bin/env bash
# The memory-fusion paper's tables on your English-Chinese text, with whole words and its recipe:
#   fusion   the baseline and the four fusions (its Table 1)
#   depth    memory encoders shallower than the flagship's, which has as many layers as the encoder
#            (Table 2)
#   systems  the two comparison systems (Table 3)
#   beams    the flagship at other beam widths, with no more training (not in the paper)
# Each gets OUT/TABLE.html, and all models together OUT/report.html. That needs a GPU; on a laptop
# add `--size tiny --recipe default`, and DEPTHS="1 2 3". Run it again to go on.
set -euo pipefail
usage='SEEDS=3 TABLES="fusion depth systems beams" DEPTHS="1 2 3 4 5" BEAMS="5 1 2 10"'
# shellcheck source=examples/common/runs.sh
source "$(dirname "$(readlink -f "$0")")/../common/runs.sh"
for table in ${TABLES:=fusion depth systems beams}; do
  if [[ ! $table =~ ^(fusion|depth|systems|beams)$ ]]; then
    echo "error: TABLES has $table: choose from fusion, depth, systems and beams" >&2
    exit 2
  fi
done

prepare --src en --tgt zh --words --vocab-size 44000 --max-length 100
runs=()
train baseline --arch transformer_baseline --recipe memory-fusion
baselines=${#runs[@]}
train memgru_cat --arch transformer_memgru_cat --recipe memory-fusion
both=("${runs[@]}")
all=("${runs[@]}")

for table in $TABLES; do
  runs=()
  case $table in
  fusion)
    for fusion in gate mean attn; do
      train "memgru_$fusion" --arch "transformer_memgru_$fusion" --recipe memory-fusion
    done
    ;;
  depth)
    for depth in ${DEPTHS:-1 2 3 4 5}; do
      train "depth$depth" --arch transformer_memgru_cat --recipe memory-fusion --memory-layers "$depth"
    done
    ;;
  systems)
    for system in vector_fusion key_fusion; do
      train "$system" --arch "transformer_$system" --recipe memory-fusion
    done
    ;;
  beams)
    scores=()
    for beam in ${BEAMS:-5 1 2 10}; do
      for run in "${both[@]:baselines}"; do
        score "$run" --beam "$beam" --name "beam$beam"
        scores+=("$run/test.beam$beam.json")
      done
    done
    report beams "${scores[@]}"
    continue
    ;;
  esac
  report "$table" "${both[@]}" "${runs[@]}"
  all+=("${runs[@]}")
done
report report "${all[@]}"
