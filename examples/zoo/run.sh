#!/usr/bin/env bash
# One short run of every architecture on your English-Chinese text, at size tiny with its default
# recipe and the same number of updates. The two Sutskever models get twice the seeds, since their
# paper compares seeds. It ends in OUT/report.html, whose baseline is the first of ARCHS. TAGGER is
# a spaCy pipeline that parses. Run it again to go on.
set -euo pipefail
usage='SEEDS=1 UPDATES=1200 TAGGER=en_core_web_sm ARCHS="transformer_baseline nseq2seq ..."'
SEEDS=${SEEDS:-1}
# shellcheck source=examples/common/runs.sh
source "$(dirname "$(readlink -f "$0")")/../common/runs.sh"
require_architectures "${ARCHS:=$(architectures)}"

prepare --src en --tgt zh --tagger "${TAGGER:-en_core_web_sm}"
runs=()
for arch in $ARCHS; do
  seeds=$SEEDS
  [[ $arch != *sutskever ]] || seeds=$((2 * SEEDS))
  SEEDS=$seeds train "$arch" --arch "$arch" --size tiny --max-update "${UPDATES:-1200}" \
    --tokens-per-update 1024 --validate-interval-updates 400 --save-interval-updates 400
done
report report "${runs[@]}"
