# What the tools share: common options, progress, tables and exit statuses.
file(GLOB shared_sources CONFIGURE_DEPENDS shared/*.cpp)
add_library(chmc_tool_support STATIC ${shared_sources})
target_include_directories(chmc_tool_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(chmc_tool_support PUBLIC chmc CLI11::CLI11 PRIVATE indicators::indicators)

# tools/eval_ppl.cpp becomes chmc-eval-ppl.
file(GLOB tool_sources CONFIGURE_DEPENDS *.cpp)
add_custom_target(chmc-tools)
foreach(source IN LISTS tool_sources)
  cmake_path(GET source STEM name)
  string(REPLACE _ - tool chmc-${name})
  add_executable(${tool} ${source})
  target_link_libraries(${tool} PRIVATE chmc_tool_support)
  add_dependencies(chmc-tools ${tool})
endforeach()
