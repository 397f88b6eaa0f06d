#!/usr/bin/env bash
# usage: batch.sh FOLDER [TEXT]
# A job for a CI system: quantizes several models at several sizes into FOLDER, and fails if any loses too much on
# TEXT (by default WikiText-2). FOLDER/results.jsonl gets one line for each. The tools must be on PATH.
set -euo pipefail

# The model, its bits per weight, and the most KL that it may have. CHMC_BATCH replaces this list.
jobs=${CHMC_BATCH:-"
HuggingFaceTB/SmolLM2-135M           4.5  0.10
HuggingFaceTB/SmolLM2-135M           6    0.02
HuggingFaceTB/SmolLM2-135M-Instruct  4.5  0.10
"}

folder=${1:?usage: batch.sh FOLDER [TEXT]}
mkdir -p "$folder"
: >"$folder/results.jsonl"
missed=0
while read -r -u 3 model bpw max_kl; do
  [[ $model ]] || continue
  file=$folder/${model##*/}-$bpw.gguf
  made=$(chmc-quantize "$model" -o "$file" --bpw "$bpw" --no-report --force --json)
  status=0
  scored=$(chmc-eval-ppl "$file" --reference "$model" ${2:+--text "$2"} --max-tokens 16384 --max-kl "$max_kl" --json) ||
    status=$?
  # Status 3 is a missed limit, which lets the other jobs run. Any other failure ends the batch.
  ((status == 0 || status == 3)) || exit "$status"
  if ((status == 3)); then passed=false missed=1; else passed=true; fi
  echo "{\"model\": \"$model\", \"passed\": $passed, \"quantize\": ${made//$'\n'/}, \"eval\": ${scored//$'\n'/}}" \
    >>"$folder/results.jsonl"
done 3<<<"$jobs"
exit $((missed ? 3 : 0))
