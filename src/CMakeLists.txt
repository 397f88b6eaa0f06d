file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# Shared, so that the tools hold one copy of it and its users need none of its dependencies' headers.
add_library(chmc SHARED ${sources})
set_target_properties(chmc PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} DEFINE_SYMBOL "")
target_compile_features(chmc INTERFACE cxx_std_20)
target_link_libraries(chmc
  PUBLIC $<BUILD_INTERFACE:chmc_settings>
  PRIVATE CURL::libcurl OpenSSL::Crypto LibArchive::LibArchive Parquet::parquet_shared ggml::ggml-base llama
          PkgConfig::plumbing)
if(CHMC_PRECOMPILE)
  target_precompile_headers(chmc PRIVATE precompiled.h)
endif()
if(CHMC_SANITIZE)
  target_link_options(chmc PUBLIC -fsanitize=address,undefined)
endif()
