pkg_check_modules(SIM_CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_kernels(sim_test_kernels kernels.c)

add_library(sim_harness STATIC harness.c)
target_link_libraries(sim_harness PUBLIC sim_test_kernels simcuda simnvml PkgConfig::SIM_CMOCKA Threads::Threads)
target_compile_definitions(sim_harness PUBLIC SIM_STAT="$<TARGET_FILE:sim-stat>")

# RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH, where a real driver may be.
target_link_options(sim_harness PUBLIC LINKER:--disable-new-dtags)

add_custom_target(sim_tests)
foreach(topic accounting checkpoint memory pools settings streams)
  add_executable(sim_test_${topic} test_${topic}.c)
  target_link_libraries(sim_test_${topic} PRIVATE sim_harness)
  set_target_properties(sim_test_${topic} PROPERTIES OUTPUT_NAME test_${topic})
  add_dependencies(sim_tests sim_test_${topic})
endforeach()
