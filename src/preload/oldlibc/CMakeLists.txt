# Before glibc 2.34, threads and dlopen were in libraries of their own, and an old loader insists on finding a function
# in the very file and version that the link named. So the preload library is linked against these empty stand-ins,
# which are never loaded. Newer systems keep both files, and find the functions in libc.

# add_stand_in(NAME SOVERSION "VERSION function..."...)
function(add_stand_in name soversion)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  foreach(group ${ARGN})
    separate_arguments(functions UNIX_COMMAND ${group})
    list(POP_FRONT functions version)
    string(APPEND script "${version} { global: ${functions}; };\n")
    foreach(function ${functions})
      string(APPEND source ".globl ${function}\n.type ${function}, @function\n${function}: ret\n")
    endforeach()
  endforeach()
  file(CONFIGURE OUTPUT ${stem}.map CONTENT "${script}" @ONLY)
  file(CONFIGURE OUTPUT ${stem}.S CONTENT "${source}.section .note.GNU-stack, \"\", %progbits\n" @ONLY)

  add_library(old_${name} SHARED ${stem}.S)
  target_link_options(old_${name} PRIVATE -nostdlib -fno-sanitize=all -Wl,--version-script=${stem}.map)
  set_target_properties(old_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion} LINKER_LANGUAGE C
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_stand_in(dl 2 "GLIBC_2.2.5 dlclose dlerror dlopen dlvsym")
add_stand_in(pthread 0
             "GLIBC_2.2.5 pthread_create pthread_detach pthread_key_create pthread_once pthread_setspecific pthread_sigmask"
             "GLIBC_2.3.3 pthread_condattr_setclock")
