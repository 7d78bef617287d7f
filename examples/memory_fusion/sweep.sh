#!/usr/bin/env bash
# The depth of the memory encoder, swept with Hydra's multirun over hydra.yaml. DATA is a folder from
# preprocess.sh. It ends in OUT/report.html. Run it again to go on.
set -euo pipefail
if (($# < 2)); then
  echo "usage: [SEEDS=3 DEPTHS=\"4 1 2 3\"] $0 DATA OUT [any Hydra override]" >&2
  exit 2
fi
here=$(dirname "$(readlink -f "$0")")
root=$here/../..
PATH="$root/.venv/bin:$PATH"
if [[ ! -f $1/pipeline.json ]]; then
  echo "error: $1 is not a data folder: make one with preprocess.sh" >&2
  exit 1
fi
# Hydra runs each job in its own folder, so the paths are absolute.
data=$(realpath "$1")
out=$(realpath -m "$2")
dictionaries=("$data"/dict.*.txt)
shared=true
cmp -s "${dictionaries[@]}" || shared=false

runs=()
for seed in $(seq "${SEEDS:-3}"); do
  left=()
  for depth in ${DEPTHS:-4 1 2 3}; do
    run=$out/depth$depth-$seed
    runs+=("$run")
    # fairseq would give a finished job one more update.
    grep -qs 'done training' "$run/hydra_train.log" || left+=("$depth")
  done
  ((${#left[@]})) || continue
  fairseq-hydra-train --multirun --config-dir "$here" --config-name hydra \
    "+model.memory_layers=$(IFS=, && echo "${left[*]}")" "common.seed=$seed" \
    "common.user_dir='$(memfusion user-dir)'" "task.data='$data'" checkpoint.save_dir=. \
    "model.share_all_embeddings=$shared" \
    "hydra.sweep.dir='$out'" "hydra.sweep.subdir='depth\${model.memory_layers}-$seed'" "${@:3}"
done
for run in "${runs[@]}"; do
  "$root/evaluate.sh" "$run" --skip-scored
done
memfusion report "${runs[@]}" --out "$out/report.html"
