# Sourced by the other scripts: creates the environments and builds, on first use and after a change.
# Nothing here reads stdin or writes to stdout.
#
#   BUILD_DIR                    the build folder (default: build, in the checkout)
#   CHMC_CUDA=ON|OFF             overrides the search for an NVIDIA GPU
#   CHMC_MICROMAMBA_URL          a mirror of a micromamba release, used if no conda client is on PATH
#   CMAKE_BUILD_PARALLEL_LEVEL   the number of compilers at once

set -euo pipefail
shopt -s inherit_errexit

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/chmc
build=$(cd "$root" && realpath -m "${BUILD_DIR:-build}")

cuda=OFF
if [[ -e /dev/nvidiactl || -e /dev/dxg ]] && command -v nvidia-smi >/dev/null; then cuda=ON; fi
cuda=${CHMC_CUDA:-$cuda}
toolchain=$cache/env
if [[ $cuda == ON ]]; then toolchain=$cache/env-cuda; fi
peers=$cache/peers

say() { echo "chmc: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Whether the file $1 holds the text $2.
holds() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# Waits for the lock file $1, and keeps it until the calling subshell ends.
lock() {
  mkdir -p "$(dirname "$1")"
  exec {descriptor}>"$1"
  flock -n "$descriptor" || { say "waiting for another run that holds $1" && flock "$descriptor"; }
}

# Downloads micromamba's own release as the program $1.
fetch_micromamba() (
  platform=$(uname -m)
  release=${CHMC_MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/latest/download}
  url=$release/micromamba-linux-${platform/x86_64/64}
  say "no micromamba, mamba or conda on PATH; fetching $url"
  mkdir -p "$(dirname "$1")"
  unfinished=$1.$$
  trap 'rm -f "$unfinished"' EXIT
  curl -fsSL --retry 3 -o "$unfinished" "$url" && published=$(curl -fsSL --retry 3 "$url.sha256") ||
    die "cannot download micromamba; install it, mamba or conda, and run this again"
  [[ $(sha256sum <"$unfinished") == "${published:0:64} "* ]] || die "$url does not match its published SHA-256"
  chmod +x "$unfinished"
  mv "$unfinished" "$1"
)

conda_client() {
  type -P micromamba || type -P mamba || type -P conda || {
    [[ -x $cache/bin/micromamba ]] || fetch_micromamba "$cache/bin/micromamba"
    echo "$cache/bin/micromamba"
  }
}

# conda_packages FOLDER SPEC...: creates or updates an environment from conda-forge.
conda_packages() (
  prefix=$1 && shift
  holds "$prefix/chmc-conda.txt" "$*" && exit
  lock "$cache/setup.lock"
  holds "$prefix/chmc-conda.txt" "$*" && exit
  client=$(conda_client)
  verb=create
  if [[ -d $prefix/conda-meta ]]; then verb=install; fi
  say "setting up $prefix"
  "$client" "$verb" --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/chmc-conda.txt"
) >&2 </dev/null

# python_packages NAME REQUIREMENT...: adds a named set of PyPI packages to the Python environment.
python_packages() (
  stamp=$peers/chmc-$1.txt && shift
  conda_packages "$peers" python=3.12 'pytorch=2.13.*=cpu*' 'torchvision=*=cpu*' uv
  holds "$stamp" "$*" && exit
  lock "$cache/setup.lock"
  "$peers/bin/uv" pip install --python "$peers/bin/python" "$@"
  echo "$*" >"$stamp"
) >&2 </dev/null

# The runtimes that judge our files. The versions are those that the peers in bench/ accept.
set_up_runtimes() {
  python_packages runtimes transformers==5.21.0 compressed-tensors==0.20.1 gguf==0.19.0 accelerate peft pyarrow pytest
}

set_up_toolchain() {
  local specs
  mapfile -t specs < <(sed -n '/^dependencies:/,$ s/^ *- *\([^ #]*\).*/\1/p' "$root/environment.yml")
  if [[ $cuda == ON ]]; then
    specs=("${specs[@]/#libtorch=*/libtorch=*=cuda*}" cuda-nvcc cuda-libraries-dev cuda-nvtx-dev)
  fi
  conda_packages "$toolchain" "${specs[@]}"
}

# One job per core, and per 2 GiB of memory.
parallel_jobs() {
  [[ ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]] && echo "$CMAKE_BUILD_PARALLEL_LEVEL" && return
  awk -v cores="$(nproc)" '/^MemTotal/ { n = int($2 / 2^21); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo
}

# configure [CMAKE_OPTION...]: the options stay in force for later builds. Other packages mean a new start.
# shellcheck disable=SC2120
configure() (
  set_up_toolchain
  lock "$build/chmc.lock"
  PATH=$toolchain/bin:$PATH
  state=$(echo "$root" "$toolchain"/conda-meta/*.json | sha256sum)
  if ! holds "$build/chmc-state.txt" "$state"; then
    cmake --fresh -S "$root" -B "$build" -G Ninja --log-level=WARNING -Wno-dev -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_PREFIX_PATH="$toolchain" -DCMAKE_C_COMPILER=gcc -DCMAKE_CXX_COMPILER=g++ \
      -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_LINKER_TYPE=MOLD -DCHMC_CUDA="$cuda" "$@"
    ninja -C "$build" -t clean >/dev/null # A package's files keep their old dates, which hides a change from Ninja.
    echo "$state" >"$build/chmc-state.txt"
  elif (($# > 0)); then
    cmake -S "$root" -B "$build" --log-level=WARNING "$@"
  fi
) >&2 </dev/null

# build_targets [TARGET...]: all of them if none is named. Silent when there is nothing to do.
build_targets() (
  configure
  lock "$build/chmc.lock"
  PATH=$toolchain/bin:$PATH
  export CCACHE_BASEDIR=$root CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  ninja -C "$build" -j "$(parallel_jobs)" "$@" |
    sed -u -e '/^ninja: Entering directory/d' -e '/^ninja: no work to do/d' -e '/Re-checking globbed directories/d'
) >&2 </dev/null
