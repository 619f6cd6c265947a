"""An upstream on loopback that answers as a test says, for hosted APIs and failing engines."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.backends.http import serving
from tests.server.helpers import client

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 10, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 4}}

_numbers = itertools.count()


class Seen(BaseHTTPRequestHandler):
    """One request: its `command`, `path`, `headers`, `content` and `body`, and ways to answer."""

    def do_POST(self):
        self.content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.body = json.loads(self.content or "null")
        self.server.seen.append(self)
        self.server.answer(self)

    do_GET = do_DELETE = do_POST

    def start(self, status=200, kind="text/event-stream", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Type": kind} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, answer, status=200, headers=None):
        self.start(status, "application/json", headers)
        self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def event(self, data):
        self.wfile.write(b"data: %b\n\n" % json.dumps(data).encode())

    def log_message(self, *_):
        pass


def plainly(seen):
    seen.reply({"id": f"resp_{next(_numbers)}", "choices": [], "usage": USAGE})


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Seen)
        self.answer, self.seen = answer, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """The gateway hangs up on it in many tests."""


@contextmanager
def upstream(answer=plainly):
    with Upstream(answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def proxied(store, *upstreams, **settings):
    """A client of a gateway that runs in this process."""
    engines = tuple(getattr(each, "url", each) for each in upstreams)
    with serving(store, engines=engines, **settings) as url, client(url) as api:
        yield api


def bearing(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def sample(api, name, **labels):
    """The sum of a metric's samples that have those labels. A process's gateways share them."""
    lines = api.get("/metrics").text.splitlines()
    return sum(
        float(line.rpartition(" ")[2])
        for line in lines
        if line.startswith(f"hropedb_gateway_{name}")
        and all(f'{label}="{value}"' in line for label, value in labels.items())
    )
