pkg_check_modules(UNIT_CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(unit STATIC scratch.c)
target_include_directories(unit PUBLIC .)
target_link_libraries(unit PUBLIC base PkgConfig::UNIT_CMOCKA)

add_custom_target(unit_tests)

# add_unit_test(FOLDER/test_NAME.c [SOURCE...] [LIBRARIES LIBRARY...]) builds tests/unit/test_NAME.
function(add_unit_test source)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LIBRARIES)
  get_filename_component(name ${source} NAME_WE)
  add_executable(unit_${name} ${source} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(unit_${name} PRIVATE unit ${arg_LIBRARIES})
  set_target_properties(unit_${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(unit_tests unit_${name})
endfunction()

# The product looks for the simulator beside the running program.
file(CREATE_LINK ../../sim ${CMAKE_CURRENT_BINARY_DIR}/sim SYMBOLIC)
add_library(unit_mover STATIC mover/fixture.c)
target_link_libraries(unit_mover PUBLIC unit mover m)
add_dependencies(unit_mover simcuda)

add_unit_test(base/test_units.c)
add_unit_test(daemon/test_config.c LIBRARIES daemon)
add_unit_test(mover/test_codec.c mover/samples.c LIBRARIES unit_mover)
add_unit_test(mover/test_image.c LIBRARIES unit_mover)
add_unit_test(mover/test_scan.c mover/samples.c LIBRARIES unit_mover)
add_unit_test(mover/test_slabs.c LIBRARIES unit_mover)
add_unit_test(mover/test_spill.c LIBRARIES unit_mover)
add_unit_test(policy/test_policy_evict.c policy/scene.c LIBRARIES policy)
add_unit_test(policy/test_policy_model.c policy/model_checks.c policy/model_program.c policy/model_transition.c
              policy/model_world.c LIBRARIES policy)
add_unit_test(policy/test_policy_queue.c policy/scene.c LIBRARIES policy)
add_unit_test(policy/test_policy_states.c policy/scene.c LIBRARIES policy)
add_unit_test(preload/test_table.c ${PROJECT_SOURCE_DIR}/src/preload/table.c)
add_unit_test(wire/test_channel.c LIBRARIES wire)
add_unit_test(wire/test_gpu_id.c)
add_unit_test(wire/test_spec.c LIBRARIES wire)
