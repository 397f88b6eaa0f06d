# A conda package of the tools, the library and its headers, for the CPU:
#   rattler-build build --recipe packaging/recipe.yaml --channel conda-forge
package:
  name: chmc
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  script:
    - cmake -S . -B build-conda -G Ninja ${CMAKE_ARGS} -DCMAKE_INSTALL_PREFIX="${PREFIX}" -DCHMC_TESTS=OFF
    - cmake --build build-conda --parallel "${CPU_COUNT}"
    - cmake --install build-conda

requirements:
  build:
    - gcc_linux-64 15.*
    - gxx_linux-64 15.*
    - sysroot_linux-64 2.28.*
    - cmake
    - ninja
    - pkg-config
  host:
    - libtorch * cpu*
    - llama.cpp * cpu*
    - eigen
    - cli11
    - nlohmann_json
    - fmt
    - spdlog
    - indicators
    - inja
    - pcre2
    - libutf8proc
    - libcurl
    - openssl
    - libarchive
    - libparquet >=25
    - xxhash
    - zstd
    - mpich
    - gudhi
    - libboost-headers
  run:
    # Its libraries promise no stable interface.
    - ${{ pin_compatible("llama.cpp", exact=True) }}
  ignore_run_exports:
    from_package:
      - gudhi

tests:
  - script:
      - chmc-quantize --version
  - package_contents:
      lib: [chmc]
      include: [chmc/quantize.h]
      files: [lib/cmake/chmc/chmcConfig.cmake]

about:
  summary: Quantizes Hugging Face language models for transformers, vLLM and llama.cpp
  license: MIT
  license_file: LICENSE
