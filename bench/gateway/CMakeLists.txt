add_executable(gateway-backend backend.c)
# The simulator only lends its name to the link. With no run path, the program finds the machine's own driver.
target_link_libraries(gateway-backend base llhttp simcuda PkgConfig::UV)
set_target_properties(gateway-backend PROPERTIES SKIP_BUILD_RPATH ON)
