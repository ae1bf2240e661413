# Writes the PTX in FILE to the C file OUTPUT, as the string NAME_ptx. Its first line, a comment, tells the simulator
# which native code belongs to it.

file(READ ${FILE} ptx)
if(ptx MATCHES "\\.extern \\.func[^\n]*")
  message(FATAL_ERROR "${FILE} calls a function that the GPU does not have: ${CMAKE_MATCH_0}")
endif()
string(REGEX REPLACE "([\\\"])" "\\\\\\1" ptx "// kernels: ${NAME}\n${ptx}")
string(REPLACE "\n" "\\n\"\n\"" ptx "${ptx}")
file(WRITE ${OUTPUT} "const char ${NAME}_ptx[] =\n\"${ptx}\";\n")
