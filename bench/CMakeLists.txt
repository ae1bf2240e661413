add_cuda_program(gate gate.c LINKED)
