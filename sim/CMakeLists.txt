# The simulated driver and NVML. docs/simulator.md is their manual.

add_library(simcommon STATIC common/board.c common/faults.c common/history.c common/locks.c
  common/settings.c common/util.c)
target_include_directories(simcommon PUBLIC .)
target_link_libraries(simcommon PUBLIC Threads::Threads)

add_library(simcuda SHARED
  cuda/block.c cuda/capture.c cuda/charge.c cuda/checkpoint.c cuda/context.c cuda/control.c cuda/copy.c
  cuda/devices.c cuda/driver.c cuda/entry.c cuda/errors.c cuda/event.c cuda/graphmem.c cuda/host.c cuda/kernel.c
  cuda/link.c cuda/memory.c cuda/pool.c cuda/ranges.c cuda/region.c cuda/share.c cuda/stream.c cuda/vmm.c cuda/vram.c)
target_link_libraries(simcuda PRIVATE simcommon ${CMAKE_DL_LIBS})
set_target_properties(simcuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(simnvml SHARED nvml/nvml.c nvml/activity.c)
target_link_libraries(simnvml PRIVATE simcommon)
set_target_properties(simnvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

# Threads and fork handlers keep running after a dlclose.
target_link_options(simcuda PRIVATE LINKER:-z,nodelete)
target_link_options(simnvml PRIVATE LINKER:-z,nodelete)

add_executable(sim-stat stat.c)
target_link_libraries(sim-stat PRIVATE simcommon)
add_dependencies(simcuda sim-stat)
