add_kernels(service_kernels service_kernels.c)
add_executable(gpudoze-demo-service service.c)
# The simulator only lends its name to the link. With no run path, the program finds the machine's own driver.
target_link_libraries(gpudoze-demo-service service_kernels simcuda)
set_target_properties(gpudoze-demo-service PROPERTIES SKIP_BUILD_RPATH ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
