add_cuda_program(gate gate.c LINKED)

add_executable(rounds rounds.c)
target_link_libraries(rounds PRIVATE policy)
