"""Works on CuPy arrays with cuBLAS, cuFFT and kernels compiled at run time."""

import rounds

cupy = rounds.need("cupy")
WIDTH = 2048

state = cupy.sin(cupy.arange(WIDTH * WIDTH, dtype=cupy.float32) * 0.37).reshape(WIDTH, WIDTH)
weights = cupy.cos(state * 1000) / WIDTH**0.5


def stir():
    for _ in range(50):
        state[...] = cupy.sin(cupy.fft.fft(state @ weights).real)
    cupy.get_default_memory_pool().free_all_blocks()
    return [state.get()]


rounds.run(stir)
