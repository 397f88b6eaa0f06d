# Everything that the build and the tests need. scripts/environment.sh creates it.
name: chmc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - mold
  - pkg-config
  - libtorch=*=cpu*
  - llama.cpp=*=cpu*
  - eigen
  - cli11
  - nlohmann_json
  - spdlog
  - indicators
  - inja
  - pcre2
  - libutf8proc
  - libcurl
  - openssl
  - libarchive
  - libparquet>=25
  - xxhash
  - zstd
  - mpich
  - gudhi
  - libboost-headers
  - gtest
  - gmock
  - rapidcheck
  - cpp-httplib
