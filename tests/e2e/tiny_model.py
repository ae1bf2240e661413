"""Writes a language model of random weights that llama.cpp can serve, in GGUF version 3. It talks nonsense, in ASCII,
and never ends an answer by itself."""

import random
import struct
from array import array

WIDTH, HEAD, HIDDEN, CONTEXT = 64, 32, 128, 32768
ALIGNMENT = 32

# Each token's text and llama.cpp's number for its kind.
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
UNSPOKEN = [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL), *((f"<0x{n:02X}>", BYTE) for n in range(256))]
TOKENS = UNSPOKEN + [(letter, NORMAL) for letter in "▁abcdefghijklmnopqrstuvwxyz"]


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def typed(value):
    """GGUF's number for a value's type, and its bytes."""
    if isinstance(value, list):
        kinds, items = zip(*map(typed, value), strict=True)
        return 9, struct.pack("<IQ", kinds[0], len(items)) + b"".join(items)
    if isinstance(value, str):
        return 8, text(value)
    if isinstance(value, Signed):
        return 5, struct.pack("<i", value)
    return (6, struct.pack("<f", value)) if isinstance(value, float) else (4, struct.pack("<I", value))


class Signed(int):
    pass


SETTINGS = {
    "general.architecture": "llama",
    "llama.context_length": CONTEXT,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.block_count": 1,
    "llama.attention.head_count": WIDTH // HEAD,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": [token for token, _ in TOKENS],
    "tokenizer.ggml.token_type": [Signed(kind) for _, kind in TOKENS],
}


def tensors(seed):
    """Maps names to lists of rows."""
    numbers = random.Random(seed)

    def noise(rows, columns=WIDTH):
        return [[numbers.gauss(0, 0.05) for _ in range(columns)] for _ in range(rows)]

    # The first feature is high for every token, and counts heavily against all output but letters.
    embedding = [[1, *row[1:]] for row in noise(len(TOKENS))]
    output = [[-5 * (index < len(UNSPOKEN)), *row[1:]] for index, row in enumerate(noise(len(TOKENS)))]
    block = {f"attn_{part}": noise(WIDTH) for part in ("q", "k", "v", "output")}
    block |= {"ffn_gate": noise(HIDDEN), "ffn_up": noise(HIDDEN), "ffn_down": noise(WIDTH, HIDDEN)}
    block |= {"attn_norm": [[1] * WIDTH], "ffn_norm": [[1] * WIDTH]}
    whole = {"token_embd": embedding, "output_norm": [[1] * WIDTH], "output": output}
    return whole | {f"blk.0.{name}": rows for name, rows in block.items()}


def write(path, seed=0):
    weights = tensors(seed)
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(weights), len(SETTINGS)), b""
    for key, value in SETTINGS.items():
        kind, encoded = typed(value)
        head += text(key) + struct.pack("<I", kind) + encoded
    for name, rows in weights.items():
        # Two dimensions, of float32. Every row's size is a multiple of the alignment.
        head += text(f"{name}.weight") + struct.pack("<IQQIQ", 2, len(rows[0]), len(rows), 0, len(data))
        data += b"".join(array("f", row).tobytes() for row in rows)
    path.write_bytes(head + bytes(-len(head) % ALIGNMENT) + data)
    return path
