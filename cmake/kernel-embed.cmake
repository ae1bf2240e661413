# Writes the PTX in FILE to the C file OUTPUT, as the string SYMBOL. Compiled with -DEMBED_AS=name, that file exports
# the string under that name instead.

file(READ ${FILE} ptx)
if(ptx MATCHES "\\.extern \\.func[^\n]*")
  message(FATAL_ERROR "${FILE} calls a function that the GPU does not have: ${CMAKE_MATCH_0}")
endif()
string(REGEX REPLACE "([\\\"])" "\\\\\\1" ptx "${ptx}")
string(REPLACE "\n" "\\n\"\n\"" ptx "${ptx}")
file(WRITE ${OUTPUT} "#ifdef EMBED_AS
__attribute__((visibility(\"default\"))) const char EMBED_AS[] =
#else
const char ${SYMBOL}[] =
#endif
\"${ptx}\";
")
