#!/usr/bin/env python3
"""Serves all-MiniLM-L6-v2 at /v1/embeddings, as OpenAI's API does, one request at a time.

It needs `pip install huggingface_hub 'tokenizers>=1' onnxruntime`, or onnxruntime-gpu for a GPU, and downloads the
model (90 MB) at its first start. It knows nothing of gpudoze, which does the batching:

    services:
      embed:
        cmd: python examples/embed.py --port ${PORT}
        batch: true
"""

import argparse
import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST_TEXT = 256  # tokens; the rest is cut off

# Texts of a pass are padded to the longest. A CPU pays for that in full, so it takes few at a time, of similar length.
TEXTS_A_PASS = {"CUDAExecutionProvider": 64, "CPUExecutionProvider": 8}


class Model:
    def __init__(self, threads: int = 0) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=LONGEST_TEXT)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        providers = [name for name in TEXTS_A_PASS if name in onnxruntime.get_available_providers()]
        self.session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options, providers)
        self.provider = self.session.get_providers()[0]
        self.lock = threading.Lock()

    def one_pass(self, texts: list[list[int]]) -> numpy.ndarray:
        ids = numpy.zeros((len(texts), max(map(len, texts))), numpy.int64)
        mask = numpy.zeros_like(ids)
        for row, tokens in enumerate(texts):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
        sums = (self.session.run(None, inputs)[0] * mask[..., None].astype(numpy.float32)).sum(axis=1)
        return sums / numpy.linalg.norm(sums, axis=1, keepdims=True)

    def embed(self, texts: list[str]) -> tuple[list[numpy.ndarray], int]:
        """Returns a unit vector for each text, and the number of tokens in all."""
        with self.lock:
            tokens = [self.tokenizer.encode(text).ids for text in texts]
            by_length, step = sorted(range(len(texts)), key=lambda i: len(tokens[i])), TEXTS_A_PASS[self.provider]
            vectors = {}
            for first in range(0, len(texts), step):
                chosen = by_length[first : first + step]
                vectors.update(zip(chosen, self.one_pass([tokens[i] for i in chosen]), strict=True))
        return [vectors[i] for i in range(len(texts))], sum(map(len, tokens))


def answer(model: Model, body: bytes) -> dict[str, object]:
    asked = json.loads(body)
    texts = asked.get("input") if isinstance(asked, dict) else None
    texts = texts if isinstance(texts, list) and texts else [texts]
    if not all(isinstance(text, str) and text.encode() for text in texts):
        raise ValueError("'input' must be a string or a list of strings, and none may be empty")
    vectors, tokens = model.embed(texts)
    packed = asked.get("encoding_format") == "base64"
    values = (base64.b64encode(vector.astype("<f4")).decode() if packed else vector.tolist() for vector in vectors)
    data = [{"object": "embedding", "index": index, "embedding": value} for index, value in enumerate(values)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": asked.get("model", REPOSITORY), "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_request(self, *_: object) -> None:
        pass

    def send(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.send(200 if self.path == "/health" else 404, {})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.partition("?")[0] != "/v1/embeddings":
            self.send(404, {"error": {"message": "there is only /v1/embeddings"}})
            return
        try:
            self.send(200, answer(self.server.model, body))
        except ValueError as error:
            self.send(400, {"error": {"message": str(error), "type": "invalid_request_error"}})


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, model: Model) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.model = model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--threads", type=int, default=0, help="for the model; by default, one for each core")
    arguments = parser.parse_args()
    Server(arguments.port, Model(arguments.threads)).serve_forever()
