"""Device memory for Python programs, straight from the driver."""

import ctypes
import random

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    result = getattr(cuda, name)(*arguments)
    assert result == 0, f"{name} gives {result}"


class GpuBytes:
    """Holds noise. Only its seed stays on the host."""

    def __init__(self, size, seed):
        self.size, self.seed, self.address = size, seed, ctypes.c_uint64()
        context = ctypes.c_void_p()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        call("cuCtxSetCurrent", context)
        call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(size))
        call("cuMemcpyHtoD_v2", self.address, self.expected(), ctypes.c_size_t(size))

    def expected(self):
        # Of an odd length, so that no two chunks are alike.
        return (random.Random(self.seed).randbytes(65537) * (self.size // 65537 + 1))[: self.size]

    def intact(self):
        found = ctypes.create_string_buffer(self.size)
        call("cuMemcpyDtoH_v2", found, self.address, ctypes.c_size_t(self.size))
        return found.raw == self.expected()
