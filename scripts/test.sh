#!/usr/bin/env bash
# usage: scripts/test.sh [CMAKE_OPTION...]
# Sets up, builds, and runs the C++ tests and then the checks against transformers and llama.cpp.
# Under sanitizers: BUILD_DIR=build-sanitize scripts/test.sh -DCHMC_SANITIZE=ON
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/environment.sh"

configure "$@"
build_targets
set_up_runtimes

cd "$root"
export PATH=$toolchain/bin:$PATH CHMC_BIN=$build/bin
ctest --test-dir "$build" --output-on-failure --no-tests=error
"$peers/bin/python" -m pytest
