file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/mpi_transport\\.cpp$")
# Shared, so that the tools hold one copy of it and its users need none of its dependencies' headers.
add_library(chmc SHARED ${sources})
set_target_properties(chmc PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} DEFINE_SYMBOL "")
target_compile_features(chmc INTERFACE cxx_std_20)
target_link_libraries(chmc
  PUBLIC $<BUILD_INTERFACE:chmc_settings>
  PRIVATE CURL::libcurl OpenSSL::Crypto LibArchive::LibArchive Parquet::parquet_shared ggml::ggml-base llama
          PkgConfig::plumbing ${CMAKE_DL_LIBS})
target_include_directories(chmc SYSTEM PRIVATE ${GUDHI_INCLUDE_DIR})
target_link_options(chmc PRIVATE LINKER:--build-id=sha1) # Saved work is keyed by it.
chmc_compile_by_folder(chmc)
if(CHMC_PRECOMPILE)
  target_precompile_headers(chmc PRIVATE precompiled.h)
endif()
if(CHMC_SANITIZE)
  target_link_options(chmc PUBLIC -fsanitize=address,undefined)
endif()
set_source_files_properties(base/runtime.cpp PROPERTIES COMPILE_DEFINITIONS CHMC_VERSION="${PROJECT_VERSION}")

# The recipes under configs/ are built in, as pairs of a name and its JSON.
file(GLOB recipe_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipe_files})
foreach(recipe_file IN LISTS recipe_files)
  cmake_path(GET recipe_file STEM recipe_name)
  file(READ ${recipe_file} recipe_text)
  string(APPEND recipes "{\"${recipe_name}\", R\"json(${recipe_text})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/built_in_recipes.inc CONTENT "@recipes@" @ONLY)
set_source_files_properties(plan/recipe.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Loaded only for --mpi.
find_package(MPI COMPONENTS C)
if(MPI_C_FOUND)
  add_library(chmc-mpi MODULE base/mpi_transport.cpp)
  set_target_properties(chmc-mpi PROPERTIES DEFINE_SYMBOL "")
  target_compile_definitions(chmc-mpi PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
  target_link_libraries(chmc-mpi PRIVATE chmc_settings MPI::MPI_C)
  add_dependencies(chmc chmc-mpi)
endif()

if(CHMC_CUDA)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(chmc PRIVATE grid/group_rounding.cu)
  target_compile_definitions(chmc PRIVATE CHMC_CUDA)
  target_compile_options(chmc PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--diag-suppress=1675>) # pragmas meant for GCC
  target_link_libraries(chmc PRIVATE CUDA::cudart)
endif()
