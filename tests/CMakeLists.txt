find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(httplib REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/programs/[^/]*$")
add_executable(chmc-tests ${sources})
target_include_directories(chmc-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(chmc-tests PRIVATE
  chmc GTest::gmock GTest::gtest rapidcheck httplib::httplib ggml::ggml-base llama LibArchive::LibArchive
  Parquet::parquet_shared PkgConfig::plumbing)
target_compile_options(chmc-tests PRIVATE -O0) # The time goes into the library; this halves the tests' build.
chmc_compile_by_folder(chmc-tests)
if(CHMC_PRECOMPILE)
  target_precompile_headers(chmc-tests PRIVATE precompiled.h)
endif()
set_source_files_properties(experiment/ablations_test.cpp PROPERTIES
  COMPILE_DEFINITIONS CHMC_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
add_test(NAME chmc-tests COMMAND chmc-tests)

# Run by the tests under peers/.
add_executable(chmc-token-ids programs/token_ids.cpp)
target_link_libraries(chmc-token-ids PRIVATE chmc)
add_executable(chmc-logits programs/logits.cpp)
target_include_directories(chmc-logits PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(chmc-logits PRIVATE chmc)
