"""A relay on loopback that counts round trips to PostgreSQL, and can lose or withhold answers."""

import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        parts = urlsplit(url)
        self.target = (parts.hostname, parts.port or 5432)
        here = f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{self.server_address[1]}"
        query = f"{parts.query}&sslmode=disable&gssencmode=disable"
        self.url = parts._replace(netloc=here, query=query).geturl()
        self.trips = 0
        self.cut_at_trip = None
        """The server does the work of that trip, and the client never hears of its end."""
        self.freeze_at_trip = None
        """From the end of that trip on, that connection stays open and silent."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _message(stream, header_size=5):
    header = stream.read(header_size)
    return header and header + stream.read(int.from_bytes(header[-4:]) - 4)


class _Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with socket.create_connection(self.server.target) as upstream, suppress(OSError):
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=(upstream,), daemon=True).start()
            upstream.sendall(_message(self.rfile, header_size=4))
            while message := _message(self.rfile):
                upstream.sendall(message)
            upstream.shutdown(socket.SHUT_RDWR)

    def _answer(self, upstream):
        with upstream.makefile("rb") as stream, suppress(OSError):
            while message := _message(stream):
                if message.startswith(b"Z"):  # ReadyForQuery, which the client waits for
                    self.server.trips += 1
                    if self.server.trips == self.server.cut_at_trip:
                        break
                    if self.server.trips == self.server.freeze_at_trip:
                        return
                self.connection.sendall(message)
            self.connection.shutdown(socket.SHUT_RDWR)
