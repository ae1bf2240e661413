"""Clients that keep a service busy."""

import contextlib
import threading

from processes import PATIENCE, wait_until


class Crowd:
    """Each client sends its next request as soon as it has an answer. Every request must succeed."""

    def __init__(self, gateway, model, count, asked):
        self.answers = []
        self.leaving = threading.Event()
        self.clients = [gateway.later(self._keep_asking, gateway, model, asked) for _ in range(count)]

    def _keep_asking(self, gateway, model, asked):
        while not self.leaving.is_set():
            self.answers.append(gateway.ask(model, **asked))

    def wait_until(self, condition, what):
        wait_until(lambda: any(client.done() and client.exception() for client in self.clients) or condition(), what)
        for client in self.clients:
            if client.done():
                client.result()

    def wait_for_answers(self, count=1):
        """From now."""
        wanted = len(self.answers) + count
        self.wait_until(lambda: len(self.answers) >= wanted, f"{count} more answers")

    def pids(self):
        return {answer["pid"] for answer in list(self.answers)}


@contextlib.contextmanager
def crowd(gateway, model, count, **asked):
    crowd = Crowd(gateway, model, count, asked)
    try:
        yield crowd
    finally:
        crowd.leaving.set()
    for client in crowd.clients:
        client.result(PATIENCE)


def results(futures):
    return [future.result(PATIENCE) for future in futures]
