"""What the programs in this folder share. Each prints a digest of its state after every round of work."""

import hashlib
import importlib
import os
import sys

SKIPPED = 77
ROUNDS = 6

# "cpu" tries a program where there is no GPU.
DEVICE = os.environ.get("GPUDOZE_TEST_DEVICE", "cuda")


def skip(reason):
    print(reason, file=sys.stderr)
    sys.exit(SKIPPED)


def need(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        skip(f"{name} is not installed")


def need_torch():
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch = need("torch")
    if DEVICE == "cuda" and not torch.cuda.is_available():
        skip("this PyTorch has no CUDA")
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(1)
    return torch


def run(work):
    """work() does a round and returns NumPy arrays. Each later round waits for a line on stdin, until the line is
    "finish" or stdin ends, so that whoever suspends the program knows that there is work left to get wrong."""
    paced = True
    for number in range(ROUNDS):
        digest = hashlib.sha256()
        for array in work():
            # Arrays full of NaN would compare equal however they came about.
            assert (array == array).all(), "the computation diverged"
            digest.update(array.tobytes())
        print(number, digest.hexdigest(), flush=True)
        paced = paced and sys.stdin.readline() == "\n"
