"""Replays CUDA graphs: one captured at the start, and a new one in every round."""

import rounds

torch = rounds.need_torch()
WIDTH = 2048

weights = torch.randn(WIDTH, WIDTH, device="cuda") / WIDTH**0.5
state = torch.randn(WIDTH, WIDTH, device="cuda")


def step():
    state.copy_(torch.sin(3 * state @ weights))


def capture():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


# cuBLAS sets itself up on first use, which a capture does not allow.
step()
oldest = capture()


def replay():
    newest = capture()
    for _ in range(100):
        oldest.replay()
        newest.replay()
    return [state.cpu().numpy()]


rounds.run(replay)
