file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(chmc STATIC ${sources})
target_link_libraries(chmc
  PUBLIC $<BUILD_INTERFACE:chmc_settings>
  PRIVATE CURL::libcurl OpenSSL::Crypto LibArchive::LibArchive Parquet::parquet_shared ggml::ggml-base llama
          PkgConfig::plumbing)
if(CHMC_PRECOMPILE)
  target_precompile_headers(chmc PRIVATE precompiled.h)
endif()
