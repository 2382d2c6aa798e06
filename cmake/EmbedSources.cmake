# A script that writes the C file OUTPUT, with the tables that kernels/cuda/compiler.h declares.
# FILES are relative to ROOT. Each name in EMPTY stands for a header of the C library.

set(arrays "")
set(paths "")
set(texts "")
set(count 0)
foreach(file ${FILES})
  file(READ ${ROOT}/${file} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  # Without indentation, which is a seventh of the bytes. The lines keep their numbers.
  string(REGEX REPLACE "0x0a,(0x20,)+" "0x0a," bytes "${bytes}")
  string(APPEND arrays "static const unsigned char text_${count}[] = {${bytes}0};\n")
  string(APPEND paths "    \"${file}\",\n")
  string(APPEND texts "    (const char *)text_${count},\n")
  math(EXPR count "${count} + 1")
endforeach()
foreach(name ${EMPTY})
  string(APPEND paths "    \"${name}\",\n")
  string(APPEND texts "    \"\",\n")
  math(EXPR count "${count} + 1")
endforeach()

file(WRITE ${OUTPUT} "#include \"kernels/cuda/compiler.h\"\n\n${arrays}\n"
     "const char *const embedded_paths[] = {\n${paths}};\n"
     "const char *const embedded_texts[] = {\n${texts}};\n"
     "const int embedded_count = ${count};\n")
