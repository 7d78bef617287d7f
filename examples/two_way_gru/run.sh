#!/usr/bin/env bash
# The two-way GRU paper's comparison on your Chinese-English text: four cells with and without
# attention, the multi-channel encoder, and parts of speech. It ends in OUT/report.html, whose
# baseline is the first of ARCHS. The paper gives no size or recipe, so these are ours. That needs a
# GPU; add `--size tiny` on a laptop. With a TAGGER that parses, such as zh_core_web_sm, you can add
# bigru_syntax to ARCHS. Run it again to go on.
set -euo pipefail
usage='SEEDS=3 TAGGER=jieba ARCHS="bigru_attention bigru_pos ..."'
# shellcheck source=examples/common/runs.sh
source "$(dirname "$(readlink -f "$0")")/../common/runs.sh"
all=({bigru,gru,lstm,rnn}_{attention,seq2seq} bigru_multichannel bigru_pos)
require_architectures "${ARCHS:=${all[*]}}"
if [[ $ARCHS == *bigru_syntax* && ${TAGGER:-jieba} == jieba ]]; then
  echo "error: bigru_syntax needs a TAGGER that parses, such as zh_core_web_sm" >&2
  exit 2
fi

prepare --src zh --tgt en --tagger "${TAGGER:-jieba}"
runs=()
for arch in $ARCHS; do
  train "$arch" --arch "$arch" --size base
done
report report "${runs[@]}"
