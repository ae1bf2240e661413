# add_kernels(NAME file.c) builds a file of plain C kernels twice:
#   - to PTX, as `const char NAME_ptx[]` in the static library NAME;
#   - to native code for the simulator, as sim/kernels/NAME.so in the build folder.

find_program(GPUDOZE_CLANG NAMES clang clang-19 clang-18 clang-17 clang-16 clang-15 clang-14 REQUIRED
             DOC "The clang, version 14 or later, that compiles kernels to PTX")

function(add_kernels name source)
  get_filename_component(source ${source} ABSOLUTE)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set(scripts ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(clang ${GPUDOZE_CLANG} --target=nvptx64-nvidia-cuda -march=sm_75 --cuda-path=/nonexistent
            -Xclang -target-feature -Xclang +ptx63 -Wno-unused-command-line-argument -O2 -S)

  add_custom_command(
    OUTPUT ${stem}_ptx.c
    BYPRODUCTS ${stem}.ll ${stem}.ptx
    COMMAND ${clang} -std=gnu17 -ffreestanding -Wall -Wextra -Werror -I${PROJECT_SOURCE_DIR}/src/nvidia/ptx
            -I${PROJECT_SOURCE_DIR}/src -MD -MF ${stem}.d -MT ${stem}_ptx.c -emit-llvm ${source} -o ${stem}.ll
    COMMAND ${CMAKE_COMMAND} -DFILE=${stem}.ll -P ${scripts}/kernel-entries.cmake
    COMMAND ${clang} ${stem}.ll -o ${stem}.ptx
    COMMAND ${CMAKE_COMMAND} -DFILE=${stem}.ptx -DNAME=${name} -DOUTPUT=${stem}_ptx.c
            -P ${scripts}/kernel-embed.cmake
    DEPENDS ${source} ${scripts}/kernel-entries.cmake ${scripts}/kernel-embed.cmake
    DEPFILE ${stem}.d
    COMMENT "Compiling ${name} to PTX"
    VERBATIM)

  add_library(${name}_native MODULE ${source} ${PROJECT_SOURCE_DIR}/sim/device/native.c)
  target_include_directories(${name}_native PRIVATE ${PROJECT_SOURCE_DIR}/sim/device)
  target_compile_options(${name}_native PRIVATE -O3 -fno-sanitize=all -Wno-psabi)
  target_link_options(${name}_native PRIVATE -fno-sanitize=all)
  set_target_properties(${name}_native PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/kernels)

  add_library(${name} STATIC ${stem}_ptx.c)
  add_dependencies(${name} ${name}_native)
endfunction()
