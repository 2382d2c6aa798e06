# find_package(weft) gives these targets:
#
#   weft::weft, weft::shared  the shared library
#   weft::static              the static one
#   weft::mpi                 libweft_mpi, with COMPONENTS mpi; it needs MPI's package

# Where /lib is a link to /usr/lib, this file may be found in /lib, but there is no /include.
get_filename_component(weft_package_folder "${CMAKE_CURRENT_LIST_DIR}" REALPATH)

if(NOT TARGET weft::weft)
  include(${weft_package_folder}/weft-shared.cmake)
  include(${weft_package_folder}/weft-static.cmake)
  add_library(weft::weft INTERFACE IMPORTED)
  target_link_libraries(weft::weft INTERFACE weft::shared)

  # Only a program that links weft::static needs protobuf-c, and its linker says if that is missing.
  find_library(WEFT_PROTOBUF_C_LIBRARY protobuf-c)
  mark_as_advanced(WEFT_PROTOBUF_C_LIBRARY)
  if(WEFT_PROTOBUF_C_LIBRARY)
    target_link_libraries(weft::static INTERFACE ${WEFT_PROTOBUF_C_LIBRARY} -pthread)
  else()
    target_link_libraries(weft::static INTERFACE protobuf-c -pthread)
  endif()
endif()

if("mpi" IN_LIST weft_FIND_COMPONENTS AND EXISTS ${weft_package_folder}/weft-mpi.cmake)
  find_package(MPI QUIET COMPONENTS C)
  set(weft_mpi_FOUND ${MPI_C_FOUND})
  if(weft_mpi_FOUND)
    include(${weft_package_folder}/weft-mpi.cmake)
  endif()
endif()

foreach(weft_component ${weft_FIND_COMPONENTS})
  if(weft_FIND_REQUIRED_${weft_component} AND NOT weft_${weft_component}_FOUND)
    set(weft_FOUND FALSE)
    string(CONCAT weft_NOT_FOUND_MESSAGE
           "The component ${weft_component} is missing. weft's only component is mpi, which needs "
           "a weft that was built with MPI, and MPI for C in this project.")
  endif()
endforeach()
