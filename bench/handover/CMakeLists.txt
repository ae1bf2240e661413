# The hand-over benchmark. docs/benchmark.md is its manual.

add_kernels(handover_kernels subject/kernels.c)

add_executable(handover-subject subject/main.c subject/peers.c subject/region.c subject/speeds.c subject/state.c)
# The simulator only lends its name to the link. With no run path, the program finds the machine's own driver.
target_link_libraries(handover-subject handover_kernels mover_kernels base simcuda PkgConfig::JANSSON m)
set_target_properties(handover-subject PROPERTIES SKIP_BUILD_RPATH ON)

add_executable(handover bench.c child.c contenders.c main.c options.c product.c swap.c targets.c)
target_link_libraries(handover cli ${CMAKE_DL_LIBS})
add_dependencies(handover handover-subject gpudoze gpudoze-mover preload simnvml)

configure_file(overhead.py overhead.py COPYONLY)
