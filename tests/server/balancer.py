"""A load balancer on loopback, which can also lose answers."""

import socket
import threading
from contextlib import contextmanager, suppress
from itertools import count
from socketserver import BaseRequestHandler, ThreadingTCPServer

import httpx


def _copy(source, target, is_lost=lambda data: False):
    with suppress(OSError):
        while (data := source.recv(1 << 16)) and not is_lost(data):
            target.sendall(data)
    for end in (source, target):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


@contextmanager
def balancing(*urls, is_lost=lambda data: False):
    """Connections go to each server in turn. One whose answer `is_lost` is cut."""
    turns = count()

    class Relay(BaseRequestHandler):
        def handle(self):
            port = httpx.URL(urls[next(turns) % len(urls)]).port
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                for end in (server, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_copy, args=(self.request, server), daemon=True).start()
                _copy(server, self.request, is_lost)

    class Front(ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Front(("127.0.0.1", 0), Relay) as front:
        threading.Thread(target=front.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{front.server_address[1]}"
        finally:
            front.shutdown()
