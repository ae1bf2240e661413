"""A model server to put behind the gateway. It holds GPU memory through a `workload` child, as vLLM does through its
engine process, and notes every request in a journal, so a test can tell what arrived and how often."""

import argparse
import contextlib
import hashlib
import json
import os
import select
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--name", required=True)
parser.add_argument("--folder", type=Path, required=True, help="for the journal, and for gates")
parser.add_argument("--workload", help="the program that holds its GPU memory")
parser.add_argument("--memory", type=int, default=0, help="bytes of GPU memory")
parser.add_argument("--share", type=float, default=0, help="or this much of the card that it sees")
parser.add_argument("--do", action="append", default=[], help="a further command for the workload")
parser.add_argument("--load-gate", help="answer 503 until this gate is open")
options = parser.parse_args()


def note(event, **facts):
    line = json.dumps({"event": event, "name": options.name, "pid": os.getpid(), "time": time.monotonic(), **facts})
    with (options.folder / "journal").open("a") as journal:
        journal.write(line + "\n")


def is_open(gate):
    return not gate or (options.folder / f"gate-{gate}").exists()


class Gpu:
    def __init__(self):
        self.lock = threading.Lock()
        self.child = None
        if not options.memory and not options.share:
            return
        self.child = subprocess.Popen([options.workload], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        size = options.memory or int(options.share * int(self.do("meminfo")["total"])) >> 21 << 21
        for command in (f"alloc a plain {size}", f"fill a seed {os.getpid()}", *options.do, "sync"):
            self.do(command)

    def do(self, command):
        if not self.child:
            return {}
        with self.lock:
            print(command, file=self.child.stdin, flush=True)
            word, *pairs = self.child.stdout.readline().split()
        assert word == "ok", f"{command}: {word} {pairs}"
        return dict(pair.split("=") for pair in pairs)


class Handler(BaseHTTPRequestHandler):
    """Keys of the JSON body or of the query steer it: `gate`, `delay`, `status`, `gpu` (a command), and for streams
    `events`, `interval` and `gate_after`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    served = 0

    def log_message(self, *_):
        pass

    def send(self, status, answer):
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def read_body(self):
        digest, left, kept = hashlib.sha256(), int(self.headers.get("Content-Length", 0)), b""
        while left and (piece := self.rfile.read(min(left, 1 << 20))):
            digest.update(piece)
            left -= len(piece)
            kept += piece if len(kept) < 4 << 20 else b""
        return kept, digest.hexdigest()

    def wait_for(self, gate):
        while not is_open(gate):
            if select.select([self.connection], [], [], 0.005)[0]:
                raise ConnectionError

    def stream(self, asked):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

        def event(data):
            text = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text))

        for index in range(int(asked.get("events", 3))):
            gpu.do("add a 1 0 65536")
            gpu.do("sync")
            event(json.dumps({"index": index, "name": options.name}))
            self.wait_for(asked.get("gate_after"))
            time.sleep(float(asked.get("interval", 0)))
        event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def answer(self):
        url = urlsplit(self.path)
        body, digest = self.read_body()
        if not loaded.is_set():
            return self.send(503, {"error": "loading"})
        asked = dict(parse_qsl(url.query))
        with contextlib.suppress(ValueError, TypeError):
            asked |= json.loads(body)
        if self.headers.get("User-Agent") == "gpudoze":
            return self.send(200, {})
        note("request", path=self.path, asked=asked)
        self.wait_for(asked.get("gate"))
        time.sleep(float(asked.get("delay", 0)))
        if asked.get("stream"):
            self.stream(asked)
        else:
            gpu.do(asked.get("gpu", "verify"))
            Handler.served += 1
            seen = {"method": self.command, "path": self.path, "headers": self.headers.items(), "asked": asked}
            seen |= {"sha256": digest, "peer": self.client_address[1], "served": Handler.served}
            self.send(int(asked.get("status", 200)), {"name": options.name, "pid": os.getpid(), **seen})
        note("answered", path=self.path, asked=asked)

    def do_GET(self):
        try:
            self.answer()
        except ConnectionError:
            note("hung up", path=self.path)
            self.close_connection = True

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


note("started", port=options.port, visible=os.environ.get("CUDA_VISIBLE_DEVICES"))
loaded = threading.Event()
server = Server(("127.0.0.1", options.port), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
gpu = Gpu()
while not is_open(options.load_gate):
    time.sleep(0.005)
loaded.set()
# Python runs signal handlers only here, and after a SIGCONT any thread may take the signal without waking this one.
while True:
    time.sleep(0.2)
