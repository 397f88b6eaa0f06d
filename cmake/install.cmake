# The tools, the library, its public headers, and a package for find_package(chmc).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_directory_property(tool_targets DIRECTORY ${PROJECT_SOURCE_DIR}/tools BUILDSYSTEM_TARGETS)
set(tools)
foreach(target IN LISTS tool_targets)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    list(APPEND tools ${target})
  endif()
endforeach()

# The installed tree can move as a whole. The dependencies are looked for in it, and then where the build found them.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(chmc ${tools} PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/${bin_to_lib}" INSTALL_RPATH_USE_LINK_PATH ON)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/chmc)
install(TARGETS chmc EXPORT chmc INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ${tools})
if(TARGET chmc-mpi)
  set_target_properties(chmc-mpi PROPERTIES INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS chmc-mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/chmc TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(EXPORT chmc NAMESPACE chmc:: FILE chmcConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(chmcConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/chmcConfigVersion.cmake DESTINATION ${package_folder})
