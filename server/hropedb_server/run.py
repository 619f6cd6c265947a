"""From settings to listening processes."""

import logging
import multiprocessing
import os
import re
import signal
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from multiprocessing.process import BaseProcess

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from hropedb.errors import AccessError, InvalidInputError, NotFoundError, UnavailableError
from hropedb.storage import open_backend
from hropedb_server import logs, metrics
from hropedb_server.app import create_app
from hropedb_server.auth import tokens
from hropedb_server.background import heap
from hropedb_server.http.connection import BoundedHttp
from hropedb_server.settings import Settings, is_loopback
from hropedb_server.worker import load_tokenizer

_KEEP_ALIVE_SECONDS = 75


def check(settings: Settings) -> None:
    """Finds the operator's mistakes while they can still be one line."""
    if settings.store.startswith(("http://", "https://")):
        raise InvalidInputError("a server serves a folder or a postgresql URL, not another server")
    for origin in settings.allowed_origins:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#@\sA-Z*]+", origin):
            raise InvalidInputError(
                f"--allow-origin takes * or SCHEME://HOST[:PORT], in lower case, not {origin!r}"
            )
    if settings.tls_key and not settings.tls_cert:
        raise InvalidInputError("--tls-key needs --tls-cert")
    if settings.tls_cert:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise InvalidInputError(f"can't load the TLS certificate and key: {error}") from None
    settings.check_gateway()
    load_tokenizer(settings)
    if is_loopback(settings.host) or settings.allow_anonymous:
        open_backend(settings.store).close()
    elif not _has_tokens(settings.store):
        raise AccessError(
            f"the store has no tokens, so anyone who reaches {settings.host!r} could use it: "
            "run `hropedb token create`, or pass --allow-anonymous"
        )


def _has_tokens(store: str) -> bool:
    with suppress(NotFoundError), closing(open_backend(store, create=False)) as backend:
        return bool(backend.read(tokens.live))
    return False


def listen(settings: Settings) -> tuple[socket.socket, str]:
    """Returns the URL too, since port 0 picks a free one."""
    host, is_v6 = settings.host, ":" in settings.host
    try:
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        listener = socket.create_server((host, settings.port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UnavailableError(f"can't listen on {host}:{settings.port}: {reason}") from None
    scheme = "https" if settings.tls_cert else "http"
    return listener, f"{scheme}://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"


def _stop_with(parent: BaseProcess) -> None:
    """A worker that outlived a killed parent would keep the port from the next server."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _start_worker(settings: Settings) -> FastAPI:
    heap.configure()
    if settings.workers > 1 and (parent := multiprocessing.parent_process()):
        threading.Thread(target=_stop_with, args=[parent], name="parent", daemon=True).start()
    logs.start(settings.log_level)
    app = create_app(settings)
    heap.settle()
    return app


def configure(settings: Settings, is_main: bool = False) -> uvicorn.Config:
    """With `is_main`, the worker takes over its process's logging."""
    return uvicorn.Config(
        partial(_start_worker if is_main else create_app, settings),
        factory=True,
        workers=settings.workers,
        http=BoundedHttp,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.drain_seconds,
        timeout_worker_healthcheck=60,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )


def serve(settings: Settings, announce: Callable[[str], object] = str) -> None:
    """`announce` is given the URL, once connections to it are accepted."""
    heap.configure()
    check(settings)
    listener, url = listen(settings)
    config = configure(settings, is_main=True)
    logs.start(settings.log_level)
    logs.note(logging.INFO, "listening", url=url, workers=settings.workers)
    announce(url)
    if settings.workers > 1:
        with tempfile.TemporaryDirectory(prefix="hropedb-metrics-") as folder:
            os.environ[metrics.SHARED_FOLDER] = folder
            Multiprocess(config, [listener]).run()
    else:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: None)  # uvicorn raises it again once it has drained
        uvicorn.Server(config).run([listener])
    logs.note(logging.INFO, "stopped")
