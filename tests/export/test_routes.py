import httpx
import msgpack
import pytest

from hropedb import export
from tests.backends.http import serving
from tests.engines.servers import model_folder
from tests.engines.workloads import create_token, read_lines

CHUNKS = {"a": "Alpha", "b": "Beta", "7": "Seven"}
REQUESTS = [{"id": "q1", "chunks": ["a", "b"], "question": "?"}, {"id": 2, "chunks": [7, "b"]}]


@pytest.fixture
def client(embedded, folder):
    with (
        serving(folder, tokenizer=str(model_folder())) as url,
        httpx.Client(base_url=url) as client,
    ):
        yield client


@pytest.mark.parametrize("format", ["tokens", "openai", "openai-tokens", "anthropic"])
def test_the_route_gives_what_the_library_writes(client, tokenizer, tmp_path, format):
    options = {"system": "S", "pin": 1, "pin_at": "start"}
    body = {"requests": REQUESTS, "chunks": CHUNKS, "format": format, "model": "m", **options}
    answer = client.post("/v1/exports", json=body).json()

    prompts = export.prompts(REQUESTS, CHUNKS | {7: "Seven"}, tokenizer=tokenizer, **options)
    [path] = export.write(prompts, tmp_path / "out", export.FileFormat(format, "m"))
    assert answer["files"] == [read_lines(path)]
    packed = client.post("/v1/exports", json=body, headers={"Accept": "application/msgpack"})
    assert msgpack.unpackb(packed.content) == answer


def test_stored_chunks_and_branches_stay_within_the_tokens_prefix(client, embedded, folder):
    mine = embedded.put("team1/a", "Mine")
    embedded.branch("team1/a").fork("draft").append(" too")
    theirs = embedded.put("team10/a", "Secret")
    client.headers["Authorization"] = f"Bearer {create_token(folder, 'team1')}"

    answer = client.post("/v1/exports", json={"requests": [{"chunks": ["team1/a"]}]}).json()
    assert answer["manifest"]["snapshots"] == {"team1/a": mine.id}
    answer = client.post("/v1/branch-exports", json={}).json()
    assert [line["id"] for line in answer["files"][0]] == ["team1/a@main", "team1/a@draft"]
    assert len(answer["manifest"]["prefixes"]) == 1

    for route, body in [
        ("exports", {"requests": [{"chunks": ["team10/a"]}]}),
        ("exports", {"requests": [{"chunks": ["team1/a"]}], "snapshots": {"team1/a": theirs.id}}),
        ("branch-exports", {"docs": ["team10/a"]}),
        ("branch-exports", {"prefix": "team10"}),
    ]:
        assert client.post(f"/v1/{route}", json=body).status_code in (403, 404)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"tokenizer": "elsewhere"}, 400, "unknown field 'tokenizer'"),
        ({"format": "openai"}, 400, "model"),
        ({"template": "{question}"}, 400, "must have"),
        ({"chunks": {}}, 404, "no chunk 'a'"),
        (
            {"chunks": {"a": "x" * 70_000}, "requests": [{"chunks": ["a"]}] * 1000},
            413,
            "http_export",
        ),
    ],
)
def test_bad_exports_are_refused(client, body, status, cause):
    answer = client.post("/v1/exports", json={"requests": REQUESTS, "chunks": CHUNKS} | body)
    assert answer.status_code == status and cause in answer.json()["detail"]
