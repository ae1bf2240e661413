"""Runs a Triton kernel, whose launcher reaches the driver without the CUDA runtime."""

import rounds

torch = rounds.need_torch()
triton = rounds.need("triton")
tl = rounds.need("triton.language")
BLOCK = 1024


@triton.jit
def scramble(words, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(words + places, tl.load(words + places) * 1664525 + places)


state = torch.arange(1 << 24, dtype=torch.int32, device=rounds.DEVICE)


def launch():
    for _ in range(500):
        scramble[(state.numel() // BLOCK,)](state, block=BLOCK)
    return [state.cpu().numpy()]


rounds.run(launch)
