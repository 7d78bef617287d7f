#!/usr/bin/env bash
# Train a parent on general English-Chinese text, and fine-tune it on a field's. Beside that, in the
# same time each: training from scratch, with and without copying, and the two regularisers.
# glossary.tsv and disputed.tsv have model-written terms of electronics. Run this again to resume.
#   [HOURS=0.167] [PARENT_HOURS=0.5] [SPLIT=test] run.sh TRAIN VALID TEST OUT GENERAL...
set -euo pipefail
if (($# < 5)); then
  echo "usage: $0 TRAIN VALID TEST OUT GENERAL..." >&2
  exit 2
fi
here=$(dirname "$(readlink -f "$0")")
root=$here/../..
out=$4
field=(--src en --tgt zh --train "$1" --valid "$2" --test "$3")

"$root/preprocess.sh" --src en --tgt zh --train "${@:5}" --bpe-merges 8000 --out "$out/general"
"$root/train.sh" "$out/general" "$out/parent" --arch transformer_baseline --size tiny \
  --tokens-per-update 4096 --dropout 0.1 --no-valid-bleu --stop-time-hours "${PARENT_HOURS:-0.5}"
"$root/preprocess.sh" "${field[@]}" --out "$out/own"
"$root/preprocess.sh" "${field[@]}" --parent "$out/parent" --out "$out/grown"

# DATA RUN [train.sh flags]. The time ends each run, and not the updates.
compare() {
  "$root/train.sh" "$out/$1" "$out/$2" --arch transformer_baseline --size tiny \
    --stop-time-hours "${HOURS:-0.167}" --max-update 20000 "${@:3}"
  "$root/evaluate.sh" "$out/$2" --split "${SPLIT:-test}"
}
compare grown tuned --parent "$out/parent"
cat "$here/glossary.tsv" "$here/disputed.tsv" >"$out/all_terms.tsv"
for terms in "$out/all_terms.tsv" "$here/glossary.tsv"; do
  "$root/evaluate.sh" "$out/tuned" --split "${SPLIT:-test}" --glossary "$terms"
done
compare own scratch
compare own spelled --no-copy
compare grown bpe_dropout --parent "$out/parent" --bpe-dropout 0.1
compare grown r_drop --parent "$out/parent" --r-drop 5
