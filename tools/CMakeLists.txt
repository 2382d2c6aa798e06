pkg_check_modules(COMMAND_LIBRARIES REQUIRED IMPORTED_TARGET jansson libjpeg libpng libzip)

file(GLOB sources CONFIGURE_DEPENDS weft/*.c)
add_executable(weft_command ${sources})
target_include_directories(weft_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft_command PRIVATE weft PkgConfig::COMMAND_LIBRARIES m)
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft
                                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS weft_command)
