# What `cmake --install` gives, in the components runtime, development and command. No installed
# file holds the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)

set(staged ${PROJECT_BINARY_DIR}/to-install)

# ---- Libraries and headers ----

function(weft_install_library target name header)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT weft_${name}
          LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
          ARCHIVE COMPONENT development
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT weft_${name} NAMESPACE weft:: FILE weft-${name}.cmake
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/weft COMPONENT development)
  install(FILES ${header} TYPE INCLUDE COMPONENT development)
endfunction()

function(weft_install_pkg_config name)
  set(folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  file(RELATIVE_PATH way_to_headers ${folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}.pc.in ${staged}/${name}.pc @ONLY)
  install(FILES ${staged}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT development)
endfunction()

weft_install_library(weft_shared shared api/weft.h)
weft_install_library(weft static api/weft.h)
weft_install_pkg_config(weft)
if(TARGET weft_mpi)
  weft_install_library(weft_mpi mpi api/mpi/weft_mpi.h)
  weft_install_pkg_config(weft_mpi)
endif()

write_basic_package_version_file(${staged}/weft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/weft-config.cmake ${staged}/weft-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/weft COMPONENT development)

# ---- The command ----

if(NOT TARGET weft_command)
  return()
endif()

install(TARGETS weft_command RUNTIME COMPONENT command)
if(TARGET weft_mpirun)
  install(TARGETS weft_mpirun LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT command)
endif()
install(FILES README.md TYPE DOC COMPONENT command)
install(DIRECTORY docs TYPE DOC COMPONENT command)

# The command prints these from its own tables, so it must be able to run during the build.
if(WEFT_SANITIZE OR (CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR))
  message(STATUS "The manual page and the shells' completion will not be installed")
  return()
endif()

function(weft_install_help topic name folder)
  set(file ${staged}/${name})
  add_custom_command(OUTPUT ${file}
                     COMMAND weft_command help ${topic} > ${file}.new
                     COMMAND ${CMAKE_COMMAND} -E rename ${file}.new ${file}
                     DEPENDS weft_command VERBATIM)
  add_custom_target(weft_${topic} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${folder} COMPONENT command)
endfunction()

weft_install_help(manual weft.1 ${CMAKE_INSTALL_MANDIR}/man1)
weft_install_help(bash-completion weft ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
weft_install_help(zsh-completion _weft ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
