# embed_text(TARGET FILE...) gives TARGET each file as a string, named after it: style.css is `const char style_css[]`.
# Run as a script, this file writes FILE to the C file OUTPUT, as the string NAME.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${FILE} digits HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped ${digits})
  file(WRITE ${OUTPUT} "const char ${NAME}[] = \"${escaped}\";\n")
  return()
endif()

function(embed_text target)
  foreach(file ${ARGN})
    get_filename_component(name ${file} NAME)
    string(MAKE_C_IDENTIFIER ${name} name)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${CMAKE_COMMAND} -DFILE=${file} -DNAME=${name} -DOUTPUT=${output} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${file} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      VERBATIM)
    target_sources(${target} PRIVATE ${output})
  endforeach()
endfunction()
