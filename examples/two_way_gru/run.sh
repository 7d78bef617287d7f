#!/usr/bin/env bash
# The two-way GRU paper's comparison on your Chinese-English text: four cells with and without
# attention, the multi-channel encoder, and parts of speech. The paper gives no recipe, so this is
# ours. With a TAGGER that parses, such as zh_core_web_sm, you can add bigru_syntax to ARCHS.
#
#   [TAGGER=jieba ARCHS="bigru_pos ..."] run.sh TRAIN VALID TEST OUT [any train.sh flag]
set -euo pipefail
if (($# < 4)); then
  echo "usage: [TAGGER=jieba ARCHS='bigru_pos ...'] $0 TRAIN VALID TEST OUT [any train.sh flag]" >&2
  exit 2
fi
root=$(dirname "$(readlink -f "$0")")/../..
out=$4
all=({rnn,lstm,gru,bigru}_{seq2seq,attention} bigru_multichannel bigru_pos)

"$root/preprocess.sh" --src zh --tgt en --train "$1" --valid "$2" --test "$3" \
  --tagger "${TAGGER:-jieba}" --out "$out/data"
for arch in ${ARCHS:-${all[@]}}; do
  "$root/train.sh" "$out/data" "$out/$arch" --arch "$arch" "${@:5}"
  "$root/evaluate.sh" "$out/$arch"
done
