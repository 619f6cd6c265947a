"""`hropedb serve` as a process: signals, workers, TLS and logs."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

import hropedb
from tests import needs
from tests.server.helpers import Caller, cli, client, events, eventually, make_token, metric, served


def test_sigterm_drains_and_the_log_keeps_no_secret(folder, embedded):
    token = make_token(folder)
    with served(folder) as server, client(server.url, token) as api, Caller(server.url) as upload:
        api.put("/v1/docs/hush?message=hush", content=b"hush")
        api.post("/v1/edits/hush", json={"edits": "hush"})
        api.get("/v1/docs", headers={"authorization": "Bearer hush"})
        upload.begin(
            "PUT /v1/docs/late", b"half", content_length=8, authorization=f"Bearer {token}"
        )
        with api.stream("GET", "/v1/feed") as feed:
            server.process.terminate()
            assert all("data" not in event for event in events(feed))
        upload.socket.sendall(b"done")
        assert upload.answer().status_code == 201
        assert server.process.wait(60) == 0
        lines = server.lines()
    assert embedded.checkout("late").read() == b"halfdone"
    requests = [(e["route"], e["status"], bool(e["token"])) for e in lines if "route" in e]
    assert requests[:3] == [
        ("/v1/docs/{doc}", 201, True),
        ("/v1/edits/{doc}", 400, True),
        ("/v1/docs", 401, False),
    ]
    assert lines[-1]["event"] == "stopped" and {line["level"] for line in lines} == {"info"}
    assert "hush" not in json.dumps(lines) and token not in json.dumps(lines)


def test_workers_share_a_store_and_their_metrics(folder, embedded):
    with served(folder, "--workers", 2) as server:

        def append(n):
            with hropedb.connect(server.url) as db:
                db.append("a", f"{n}\n")

        sent = 0
        with ThreadPoolExecutor(8) as pool:
            while len({line["pid"] for line in server.lines() if "route" in line}) < 2:
                assert sent < 20_000
                list(pool.map(append, range(sent, sent := sent + 40)))
        with client(server.url) as api:
            assert eventually(lambda: metric(api, "hropedb_writes_total") == sent)
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert sorted(map(int, embedded.checkout("a").read().split())) == list(range(sent))


@pytest.mark.slow
def test_workers_end_with_a_killed_parent_and_free_the_port(folder):
    def is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", httpx.URL(server.url).port)):
            return True

    with served(folder, "--workers", 2) as server, client(server.url) as api:
        assert api.get("/healthz").is_success and not is_free()
        server.process.kill()
        eventually(is_free)


def test_tls(folder, tmp_path, monkeypatch):
    openssl = shutil.which("openssl") or needs.missing("install openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run(
        [
            *(openssl, "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-out", cert, "-keyout", key),
        ],
        check=True,
        capture_output=True,
    )
    with served(folder, "--tls-cert", cert, "--tls-key", key) as server:
        assert server.url.startswith("https://")
        with pytest.raises(hropedb.UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            hropedb.connect(server.url).docs()
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        with hropedb.connect(server.url) as db:
            assert db.put("a", bytes(3_000_000)).read() == bytes(3_000_000)


def test_an_operator_s_mistake_is_one_line(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, words in [
            (("--port", taken.getsockname()[1]), "in use"),
            (("--tls-cert", folder / "none.pem"), "TLS certificate"),
            (("--allow-origin", "https://app.example/"), "SCHEME://HOST"),
        ]:
            done = cli("--store", folder, "serve", *flags)
            assert done.returncode == 1 and done.stderr.count("\n") == 1 and words in done.stderr
