# A script that CPack runs on the staged files. Debian keeps manual pages compressed, and its zsh
# looks for the completions of packages in a folder of its own.

set(share ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share)
if(CPACK_GENERATOR STREQUAL DEB AND EXISTS ${share}/man/man1/weft.1)
  execute_process(COMMAND gzip -9n ${share}/man/man1/weft.1 COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
endif()
