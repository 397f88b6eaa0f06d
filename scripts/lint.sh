#!/usr/bin/env bash
# usage: scripts/lint.sh [FILE...]
# Runs clang-format and clang-tidy on C++, ruff and mypy on Python, and shellcheck on scripts; by default on every file.
# A header is checked by clang-tidy through the sources that include it. Sources that passed are remembered in
# ~/.cache/chmc/tidy, and skipped until they or their headers change.
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/environment.sh"

if (($# > 0)); then
  files=$(realpath -e --relative-to "$root" -- "$@")
else
  files=$(git -C "$root" ls-files --cached --others --exclude-standard)
fi
cd "$root"
linters=$cache/lint
conda_packages "$linters" clang-tools=22 clang-format=22 clangxx=22 shellcheck
python_packages linters ruff==0.17.8 mypy==2.5.0
[[ -f $build/compile_commands.json ]] || configure

status=0
# check PATTERN COMMAND...: runs the command on the files whose paths match, if there are any.
check() {
  local chosen
  mapfile -t chosen < <(grep -P "$1" <<<"$files")
  if ((${#chosen[@]} > 0)); then "${@:2}" "${chosen[@]}" || status=1; fi
}

check '\.(cpp|h|cu|cuh)$' "$linters/bin/clang-format" --dry-run --Werror
check '\.sh$|^\.ci/run$' "$linters/bin/shellcheck" --severity=warning
check '\.py$' "$peers/bin/ruff" format --check
check '\.py$' "$peers/bin/ruff" check
check '^(?!tests/).*\.py$' "$peers/bin/mypy"
check '\.cpp$' "$peers/bin/python" scripts/tidy.py --clang "$linters/bin" --build "$build" \
  --headers "$toolchain/include" --passed "$cache/tidy" --jobs "$(parallel_jobs)"
exit "$status"
