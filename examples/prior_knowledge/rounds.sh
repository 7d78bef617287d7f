#!/usr/bin/env bash
# Two trained models make up pairs for each other and learn from them, in turn, round after round.
#   joint training: RUN and OTHER translate in opposite directions, and each reads monolingual text
#   agreement:      OTHER writes right to left, and both read DATA/raw/train.src
# OUT/one.N and OUT/other.N are the two runs after round N. Run this again to resume, or to add rounds.
# PREPARE has more flags for preprocess.sh.
#   [ROUNDS=2] [PREPARE="--bpe-merges 0"] rounds.sh DATA RUN ITS_TEXT OTHER ITS_TEXT OUT [any train.sh flag]
set -euo pipefail
if (($# < 6)); then
  echo "usage: [ROUNDS=2] $0 DATA RUN ITS_TEXT OTHER ITS_TEXT OUT [any train.sh flag]" >&2
  exit 2
fi
root=$(dirname "$(readlink -f "$0")")/../..
PATH="$root/.venv/bin:$PATH"
data=$1 one=$2 ones_text=$3 other=$4 others_text=$5 out=$6 flags=("${@:7}")
if [[ -e $data/raw/train.weight ]]; then
  echo "error: $data has weights or made-up pairs: give a folder of the plain, real ones" >&2
  exit 1
fi
for needed in "$data/pipeline.json" "$one/run.json" "$other/run.json" "$ones_text" "$others_text"; do
  if [[ ! -f $needed ]]; then
    echo "error: $needed: no such file" >&2
    exit 1
  fi
done

# FILE KEY
setting() { python -c 'import json, sys; print(json.load(open(sys.argv[1], "rb"))[sys.argv[2]])' "$@"; }

# TEACHER TEXT PUPIL NEW: NEW is the pupil after it has learnt from the teacher's translations.
teach() {
  local source target split real=()
  source=$(setting "$3/run.json" source_lang)
  target=$(setting "$3/run.json" target_lang)
  for split in train valid test; do
    real+=("--$split" "$out/real/$split.$source" "$out/real/$split.$target")
  done
  if [[ ! -f $4.jsonl ]]; then
    memfusion export "$1" --out "$4.teacher" --overwrite
    memfusion translate "$4.teacher" --fast --pairs -i "$2" -o "$4.jsonl"
  fi
  "$root/preprocess.sh" --src "$source" --tgt "$target" "${real[@]}" --made-up "$4.jsonl" \
    --parent "$3" ${prepare[@]+"${prepare[@]}"} --out "$4.data"
  "$root/train.sh" "$4.data" "$4" --parent "$3" "${flags[@]}"
}

read -ra prepare <<<"${PREPARE---bpe-merges 0}"
# Named by language, the real pairs serve both directions.
mkdir -p "$out/real"
for side in src:source_lang tgt:target_lang; do
  lang=$(setting "$data/pipeline.json" "${side#*:}")
  for split in train valid test; do
    ln -sf "$(readlink -f "$data/raw/$split.${side%:*}")" "$out/real/$split.$lang"
  done
done
for ((round = 1; round <= ${ROUNDS:-2}; round++)); do
  teach "$one" "$ones_text" "$other" "$out/other.$round"
  other=$out/other.$round
  teach "$other" "$others_text" "$one" "$out/one.$round"
  one=$out/one.$round
done
