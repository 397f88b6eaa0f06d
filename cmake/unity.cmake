# Compiles the sources of each folder as one. Most of a source's time goes into the templates of LibTorch, fmt and
# nlohmann_json, which are then instantiated once. File-local names must therefore differ within a folder.
function(chmc_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CHMC_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
