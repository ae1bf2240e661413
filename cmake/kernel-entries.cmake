# Turns the functions that KERNEL marked in the LLVM IR in FILE into entry points, in place.

file(READ ${FILE} ir)
string(REGEX REPLACE "\ndefine (dso_local )?void (@[^\n]*) section \"kernel\"" "\ndefine \\1ptx_kernel void \\2" ir "${ir}")
if(ir MATCHES "section \"kernel\"" OR NOT ir MATCHES "ptx_kernel")
  message(FATAL_ERROR "${FILE}: a kernel file needs at least one kernel, and each is declared `KERNEL void name(...)`")
endif()
file(WRITE ${FILE} "${ir}")
