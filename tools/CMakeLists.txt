pkg_check_modules(COMMAND_LIBRARIES REQUIRED IMPORTED_TARGET jansson libjpeg libpng libzip)

file(GLOB sources CONFIGURE_DEPENDS weft/*.c weft/inspect/*.c)
add_executable(weft_command ${sources})
target_include_directories(weft_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft_command PRIVATE weft PkgConfig::COMMAND_LIBRARIES Threads::Threads
                                           ${CMAKE_DL_LIBS} m)
include(weft/inspect/page.cmake)
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft
                                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The command loads this module, and MPI with it, only when mpirun has started it.
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE weft/ranks.c PROPERTY COMPILE_DEFINITIONS LAUNCHER_FOLDER="${libraries}")
if(TARGET weft_mpi)
  add_library(weft_mpirun MODULE weft/mpirun/launcher.c)
  target_include_directories(weft_mpirun PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft_mpirun PRIVATE weft_mpi)
  set_target_properties(weft_mpirun PROPERTIES PREFIX "" INSTALL_RPATH $ORIGIN BUILD_RPATH_USE_ORIGIN ON
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(weft_command weft_mpirun)
endif()

add_executable(overhead overhead.c)
target_link_libraries(overhead PRIVATE weft_shared ${CMAKE_DL_LIBS})
set(WEFT_ONNXRUNTIME_HEADERS "" CACHE PATH "For overhead's peer: the folder of onnxruntime_c_api.h")
if(WEFT_ONNXRUNTIME_HEADERS)
  target_include_directories(overhead SYSTEM PRIVATE ${WEFT_ONNXRUNTIME_HEADERS})
  target_compile_definitions(overhead PRIVATE HAS_ONNXRUNTIME)
endif()

add_executable(replan replan.c)
target_link_libraries(replan PRIVATE weft)
