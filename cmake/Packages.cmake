# What `cpack` makes: a tarball, and a .deb where Debian's tools are there to find its dependencies.

set(CPACK_GENERATOR TGZ)
find_program(WEFT_DPKG_SHLIBDEPS dpkg-shlibdeps)
mark_as_advanced(WEFT_DPKG_SHLIBDEPS)
if(WEFT_DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()

string(TOLOWER weft-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}
       CPACK_PACKAGE_FILE_NAME)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_VENDOR "The weft maintainers")
set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR} CACHE STRING "The maintainer of the .deb")
string(CONCAT CPACK_PACKAGE_DESCRIPTION
       "Any model, on any number of CPUs and NVIDIA GPUs, gives the answer that it\n"
       "gives on one. This package has the command, the C library and its header.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
                                                GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianLayout.cmake)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES /[.]git "^${PROJECT_SOURCE_DIR}/(build|[.]venv)" __pycache__ _cache/)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# For the static library.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libprotobuf-c-dev)
if(TARGET weft_command)
  # For weft inspect --html.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS graphviz)
endif()
if(TARGET weft_mpi)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "mpi-default-bin, mpi-default-dev")
endif()

# It tells packages that link weft what to depend on. CPack's own would stumble on weft_mpirun.so.
set(shlibs ${PROJECT_BINARY_DIR}/to-install/shlibs)
set(provider "${PROJECT_VERSION_MAJOR} weft (>= ${PROJECT_VERSION})")
file(WRITE ${shlibs} "libweft ${provider}\nlibweft_mpi ${provider}\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${shlibs})
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)
