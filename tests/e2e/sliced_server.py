"""usage: sliced_server.py PORT SIM_STAT SECONDS
Answers as if its card were time-sliced, which the simulator's is not: each `workload` that has memory there at the time
costs a request SECONDS."""

import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

port, sim_stat, seconds = sys.argv[1:]
others = 0


def is_workload(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text() == "workload\n"
    except OSError:
        return False


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        time.sleep(others * float(seconds))
        self.send_response(204)
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


threading.Thread(target=Server(("127.0.0.1", int(port)), Handler).serve_forever, daemon=True).start()
print("ready", flush=True)
while True:
    card = json.loads(subprocess.check_output([sim_stat]))["cards"][-1]
    others = sum(is_workload(process["pid"]) for process in card["processes"])
    time.sleep(0.05)
