"""A transformer with random bf16 weights of about the given size, which knows nothing of gpudoze. With a port it
streams greedy completions; without one it trains, and prints a line for each step."""

import argparse
import json
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch

VOCABULARY = 4096
PROMPT_TOKENS = 32


def build(size: int, device: str) -> torch.nn.Module:
    width = 4096 if size >= 2 << 30 else 256
    # A layer has 12 * width ** 2 weights, of two bytes each.
    depth = max(size // (24 * width**2), 1)
    where = {"device": device, "dtype": torch.bfloat16}
    layers = (
        torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0, batch_first=True, norm_first=True, **where)
        for _ in range(depth)
    )
    model = torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, width, **where), *layers, torch.nn.Linear(width, VOCABULARY, **where)
    )
    # Trained weights are near-Gaussian, and how well weights pack depends on that.
    for weights in model.parameters():
        if weights.dim() > 1:
            torch.nn.init.normal_(weights, std=0.02)
    return model


@torch.inference_mode()
def complete(model: torch.nn.Module, count: int, device: str) -> Iterator[int]:
    tokens = list(range(PROMPT_TOKENS))
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens], device=device))[0, -1].argmax()))
        yield tokens[-1]


def serve(model: torch.nn.Module, port: int, device: str) -> None:
    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()

        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for token in complete(model, asked["max_tokens"], device):
                self.wfile.write(f"data: {token}\n\n".encode())

    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


def train(model: torch.nn.Module, device: str) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    while True:
        batch = torch.randint(VOCABULARY, (8, 129), device=device)
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=int, help="of the weights, in bytes")
    parser.add_argument("--port", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    model = build(options.size, options.device)
    if options.port:
        serve(model.eval(), options.port, options.device)
    else:
        train(model, options.device)


if __name__ == "__main__":
    main()
