# The Python package. An ordinary build leaves it in python/, for PYTHONPATH. pyproject.toml has
# scikit-build-core make a wheel of the component "python".

find_package(Python3 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python3_FOUND)
  message(FATAL_ERROR "The Python package needs Python 3.10 or later, and its headers "
                      "(Debian and Ubuntu: python3-dev).")
endif()

set(package ${PROJECT_BINARY_DIR}/python/weft)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
Python3_add_library(weft_python MODULE ${sources})
target_link_libraries(weft_python PRIVATE weft weft_dlpack_header Threads::Threads)
# It exports nothing of weft's, so a process may hold another libweft beside it.
target_link_options(weft_python PRIVATE LINKER:--exclude-libs,ALL)

# Buffers joined the stable ABI in Python 3.11. Free-threaded builds do not have that ABI.
if(Python3_VERSION VERSION_GREATER_EQUAL 3.11 AND NOT Python3_SOABI MATCHES "^cpython-[0-9]+t")
  target_compile_definitions(weft_python PRIVATE Py_LIMITED_API=0x030B0000)
  set(abi abi3)
else()
  set(abi ${Python3_SOABI})
endif()
set_target_properties(weft_python PROPERTIES OUTPUT_NAME _native SUFFIX .${abi}.so
                                             LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB modules CONFIGURE_DEPENDS weft/*.py weft/*.pyi weft/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(module ${modules})
  get_filename_component(name ${module} NAME)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS weft_python DESTINATION weft COMPONENT python)
  if(TARGET weft_command)
    add_dependencies(weft_python weft_command)
    install(TARGETS weft_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  endif()
  if(TARGET weft_mpirun)
    install(TARGETS weft_mpi weft_mpirun LIBRARY
            DESTINATION ${SKBUILD_DATA_DIR}/${CMAKE_INSTALL_LIBDIR} COMPONENT python NAMELINK_SKIP)
  endif()
endif()
