#!/usr/bin/env bash
# usage: bench/run.sh [quality|gguf|types|chmc|speed|memory]... [OPTION...]      (--help lists the options)
# Installs the peers, builds the tools, and runs both side by side. CHMC_BIN names a folder of tools to use instead,
# and LLAMA_BIN one of llama.cpp's programs.
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../scripts/environment.sh"

set_up_toolchain
set_up_runtimes
conda_packages "$cache/time" time
python_packages bench llmcompressor==0.15.0 auto-round==0.16.1 matplotlib
[[ ${CHMC_BIN:-} ]] || build_targets chmc-quantize chmc-eval-ppl chmc-bpw chmc-export

PATH=$(realpath "${CHMC_BIN:-$build/bin}"):${LLAMA_BIN:+$(realpath "$LLAMA_BIN"):}$toolchain/bin:$cache/time/bin:$PATH
exec "$peers/bin/python" "$root/bench/main.py" "$@"
