"""A server that maps a list to a list, to put behind batching. It notes every request in the journal.

Parameters steer it: `gate` holds the answer, `status` replaces it, `shuffle` reorders the results, `miscount` adds or
drops results where there are several, and `chunked` sends it in pieces. So do the inputs in REFUSED, and "crash".
"""

import argparse
import json
import os
import random
import select
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REFUSED = {"bad": 400, "huge": 413, "poison": 500}


def result_text(item, index, encoding="float"):
    """Spelt so that decoding and encoding it again would change it."""
    vector = '"AAD+/w\\/A=="' if encoding == "base64" else "[0.10000000000000000555, 1E-7,-0.0,\n1e400]"
    echo = json.dumps(item, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return f'{{"of": {{"index": 7, "input": {echo}}}, "index" : {index} ,"embedding":{vector}}}'


def tokens_in(items):
    return sum(3 + len(item) if isinstance(item, str | list) else 1 for item in items)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def note(self, event, **facts):
        with (options.folder / "journal").open("ab", buffering=0) as journal:
            journal.write(json.dumps({"event": event, "name": options.name, **facts}).encode() + b"\n")

    def send(self, status, text, chunked=False):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Request-Id", self.headers.get("X-Request-Id", "none"))
        if status == 429:
            self.send_header("Retry-After", "7")
        self.send_header(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", len(body))))
        self.end_headers()
        if not chunked:
            self.wfile.write(body)
            return
        for piece in [*(body[at : at + 97] for at in range(0, len(body), 97)), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def is_open(self, gate):
        return not gate or (options.folder / f"gate-{gate}").exists()

    def do_GET(self):
        self.send(200 if self.is_open(options.load_gate) else 503, "{}")

    def answer(self, asked, items):
        if "crash" in items:
            os._exit(1)
        if status := asked.get("status") or next((REFUSED[word] for word in REFUSED if word in items), None):
            return self.send(status, json.dumps({"error": {"message": f"refused {len(items)}"}}))
        results = [result_text(item, index, asked.get("encoding_format")) for index, item in enumerate(items)]
        if len(items) > 1 and "miscount" in asked:
            results = (results + results)[: len(items) + asked["miscount"]]
        if asked.get("shuffle"):
            random.Random(len(items)).shuffle(results)
        if self.path == "/embed":
            return self.send(200, json.dumps([[item] for item in items]))
        if self.path == "/rerank":
            ranks = sorted(range(len(items)), key=lambda index: -len(items[index]))
            return self.send(200, json.dumps({"results": [{"index": i, "score": len(items[i])} for i in ranks]}))
        count = tokens_in(items)
        usage = {"prompt_tokens": count, "total_tokens": count, "details": {"cached": len(items), "audio": None}}
        self.note("used", tokens=count)
        text = f'{{"object": "list", "data": [{", ".join(results)}], "usage": {json.dumps(usage)}}}'
        self.send(200, text, asked.get("chunked"))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        try:
            asked = json.loads(body)
            items = asked.pop(next(key for key in ("input", "inputs", "documents") if key in asked))
        except (ValueError, StopIteration):
            asked, items = {"status": 400}, []
        items = items if isinstance(items, list) else [items]
        self.note("request", path=self.path, headers=dict(self.headers), body=body, asked=asked, items=items)
        while not self.is_open(asked.get("gate")):
            if select.select([self.connection], [], [], 0.005)[0]:
                self.note("hung up")
                self.close_connection = True
                return
        time.sleep(asked.get("delay", 0))
        self.answer(asked, items)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--name", required=True)
    parser.add_argument("--folder", type=Path, required=True, help="for the journal, and for gates")
    parser.add_argument("--load-gate", help="answer probes with 503 until this gate is open")
    options = parser.parse_args()
    Server(("127.0.0.1", options.port), Handler).serve_forever()
