add_cuda_program(probe probe.c probe_link.c probe_handles.c probe_checkpoint.c LINKED)
