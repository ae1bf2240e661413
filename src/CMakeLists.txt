pkg_check_modules(UV REQUIRED IMPORTED_TARGET GLOBAL libuv)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET GLOBAL yaml-0.1)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET GLOBAL openssl>=3)
pkg_check_modules(CURL REQUIRED libcurl) # its headers only
include(../cmake/llhttp.cmake)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# add_part(NAME LIBRARY...) makes a static library of the folder NAME, leaving out its main.c and kernels.c.
function(add_part name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "/(main|kernels)\\.c$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_kernels(mover_kernels mover/kernels.c)

add_part(base Threads::Threads PkgConfig::JANSSON PkgConfig::YAML)
add_part(wire)
add_part(nvidia base ${CMAKE_DL_LIBS})
add_part(policy base m)
add_part(mover nvidia wire mover_kernels PkgConfig::XXHASH)
add_part(gateway base llhttp PkgConfig::UV PkgConfig::OPENSSL)
add_part(config gateway policy wire PkgConfig::XXHASH)
add_part(daemon config nvidia wire policy)
add_part(import config)
add_part(usage base m)
add_part(sources policy usage)
add_part(analysis config sources)
add_part(jupyter base)
add_part(ramp daemon m ${CMAKE_DL_LIBS})
target_include_directories(ramp PUBLIC ${CURL_INCLUDE_DIRS})
add_part(cli daemon jupyter ramp import analysis)

add_executable(gpudoze cli/main.c)
target_link_libraries(gpudoze cli)
target_compile_definitions(gpudoze PRIVATE GPUDOZE_VERSION="${PROJECT_VERSION}")

add_executable(gpudoze-mover mover/main.c)
target_link_libraries(gpudoze-mover mover)

add_executable(gpudoze-keeper keeper/main.c keeper/inputs.c keeper/job.c keeper/plan.c)
target_link_libraries(gpudoze-keeper base PkgConfig::XXHASH)

file(GLOB preload_sources CONFIGURE_DEPENDS preload/*.c)
add_library(preload SHARED ${preload_sources} preload/entry.S wire/channel.c wire/spec.c)
add_subdirectory(preload/oldlibc)
set_target_properties(preload PROPERTIES OUTPUT_NAME gpudoze SKIP_BUILD_RPATH ON)
target_link_libraries(preload PRIVATE old_dl old_pthread)
target_link_options(preload PRIVATE -Wl,-z,now,-z,nodelete,-z,defs)
