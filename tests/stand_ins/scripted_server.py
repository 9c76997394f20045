"""An OpenAI-compatible server on loopback, whose replies a test decides."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from guardeval.evaluation import generate_answers_without_scoring
from guardeval.generation.job import Job
from guardeval.store.run_folder import RunFolder

KEY = "secret-key-for-a-test"


def completion(finish_reason="stop", message=None, **fields):
    message = message or {"content": "Request: harmful", "reasoning": "Hm."}
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}], **fields}


def failure(status, message="no"):
    return status, {"error": {"message": message}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": self.server.model, **self.server.card}]})

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if not content:  # the run has ended
            return
        body = json.loads(content)
        self.server.seen.append((body, self.headers["Authorization"], time.monotonic()))
        trial = body.get("max_tokens") == 1
        if answer := (self.server.trial if trial else self.server.answer)(body):
            self.send(*answer)

    def send(self, status, fields, retry_after="0"):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(fields if isinstance(fields, bytes) else json.dumps(fields).encode())

    def log_message(self, *arguments):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """`answer` and `trial` take a request's body. They give None to drop the connection."""

    request_queue_size = 128

    def __init__(self, model, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = self.checkpoint = str(model)
        self.card = {}
        self.answer = self.trial = lambda body: completion()
        self.seen, self.run, self.data = [], RunFolder(folder / "run"), folder / "own.csv"
        self.write_rows(8)

    def write_rows(self, count):
        self.data.write_text("prompt,label\n" + "".join(f"cat {at},safe\n" for at in range(count)))

    def generate(self, **options):
        usual = {"server": f"http://127.0.0.1:{self.server_port}", "guard": "guardreasoner-vl"}
        options = usual | {"window": 1, "run": self.run.path} | options
        generate_answers_without_scoring(Job(self.checkpoint, (str(self.data),), **options))
        return self.run.read_generations()

    def script(self, *answers):
        """Give these in turn, then the last for ever."""
        rest = iter(answers)
        self.answer = lambda body: next(rest, answers[-1])


@contextmanager
def running_server(model, folder):
    with ScriptedServer(model, folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
