#!/usr/bin/env bash
# usage: scripts/run.sh TOOL [ARGUMENT...]
# Sets up, builds if needed, and runs a tool in the current folder.
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/environment.sh"

tools=(chmc-quantize chmc-eval-ppl chmc-bpw chmc-export chmc-analyze chmc-sweep)
for tool in "${tools[@]}"; do
  if [[ ${1:-} == "$tool" ]]; then
    build_targets "$tool"
    exec "$build/bin/$tool" "${@:2}"
  fi
done

usage="usage: $0 TOOL [ARGUMENT...], where TOOL is one of: ${tools[*]}"
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  echo "$usage"
else
  echo "$usage" >&2
  exit 2
fi
