"""Lists what programs read from hropedb: REST fields, `--json` keys, metrics and catalog views."""

import io
import json
import shlex
import sqlite3
import tempfile
from contextlib import chdir, closing, contextmanager, redirect_stdout, suppress
from pathlib import Path

import httpx

import hropedb
from hropedb.cli import main
from tests.backends.http import serving

FILES = {
    "a.txt": "one\ntwo\n",
    "chat.jsonl": '{"role": "user", "content": "Hi"}\n',
    "log.jsonl": "".join(
        json.dumps({"messages": [{"role": "system", "content": f"At {n}:00. " + "Be kind. " * 99}]})
        + "\n"
        for n in range(9)
    ),
    "site/index.md": "Hello\n",
    "requests.jsonl": '{"id": "q1", "chunks": ["a", "b"], "question": "Why?"}\n'
    '{"id": "q2", "chunks": ["b", "a"], "question": "How?"}\n',
}
COMMANDS = """
init
put a a.txt
put b a.txt
append a a.txt
fork a draft spare
edit a --offset 0 --insert zero
edit a -b draft --offset 16 --insert three
diff a
lcp a main draft
merge a draft
reset a main~1 --branch spare
branch a
branch a --delete spare
restore a spare
tag a v1
tag a
log a
reflog a
ls
search
match a.txt
prefixes
import site --prefix web
extract out --prefix web
push copy
pull copy
plan requests.jsonl
export requests.jsonl --format openai --model m -o batch.jsonl
export-branches a --format openai --model m -o branches.jsonl
blame a
show a
revert a main
grep two
label a production
label a
put chat chat.jsonl
chat turns chat
chat tree chat
chat clear chat
tree save files site
tree restore files restored
tree status files site
tree log files
explain log.jsonl
erase web --dry-run
rm web/index.md
retention a --keep-last 9
retention
quota --prefix a --max-bytes 1GB
stats
verify
gc
compact
backup backup
token create --rights read
token list
token limit {id} --max-rate 5
token revoke {id}
"""
ENGINE_COMMANDS = """
put a a.txt
put b a.txt
fork a draft
run requests.jsonl --engine {url} --max-tokens 1 --compare
warm a --engine {url} --budget 4000
"""
KEYED_BY_USERS = {"meta", "snapshots", "attrs", "message"}


@contextmanager
def workspace():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, content in FILES.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(content * (40 if name == "a.txt" else 1))
        yield


def keys(value, above=""):
    """The path of each key, such as `edits.offset`. Lists add nothing to a path."""
    if isinstance(value, list):
        for item in value:
            yield from keys(item, above)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield above + key
            if not (key in KEYED_BY_USERS and isinstance(item, dict)):
                yield from keys(item, f"{above}{key}.")


def json_keys(commands, **known):
    """A command may name a key of an earlier one's output, in braces."""
    with workspace():
        for line in commands.strip().splitlines():
            words = shlex.split(line.format(**known))
            with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as out, suppress(SystemExit):
                main(["--store", "store", *words, "--json"])
            out.flush()
            assert out.buffer.getvalue(), f"{line} printed nothing"
            printed = json.loads(out.buffer.getvalue())
            known |= printed if isinstance(printed, dict) else {}
            name = " ".join(words[: 2 if words[0] in ("token", "chat", "tree") else 1])
            yield from (f"hropedb {name} --json key {path}" for path in keys(printed))


def schema_fields(schema, shared, above="", passed=()):
    """The path of each field that a JSON schema allows, and each value of an enumeration."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in passed:
        yield from schema_fields(shared[name], shared, above, (*passed, name))
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{above.rstrip('.')}={value}"
    for field, inner in schema.get("properties", {}).items():
        yield above + field
        yield from schema_fields(inner, shared, f"{above}{field}.", passed)
    for keyword in ("anyOf", "oneOf", "allOf", "items"):
        inner = schema.get(keyword, [])
        for each in inner if isinstance(inner, list) else [inner]:
            yield from schema_fields(each, shared, above, passed)


def routes(described):
    shared = described["components"]["schemas"]

    def fields(part, media_type="application/json"):
        return schema_fields(part.get("content", {}).get(media_type, {}).get("schema", {}), shared)

    for path, methods in described["paths"].items():
        for method, operation in methods.items() if path != "/v1/sync" else ():
            yield (name := f"{method.upper()} {path}")
            yield from (f"{name} {p['in']} {p['name']}" for p in operation.get("parameters", ()))
            yield from (f"{name} body {f}" for f in fields(operation.get("requestBody", {})))
            for status, response in operation["responses"].items():
                yield from (f"{name} response {f}" for f in fields(response) if status < "3")
                yield from (f"problem {f}" for f in fields(response, "application/problem+json"))


def server_outputs():
    """The routes of a server with a gateway, whose engine is never called, and its metrics."""
    with workspace(), serving(Path("store").resolve(), engines=("http://127.0.0.1:9",)) as url:
        yield from routes(httpx.get(f"{url}/openapi.json", trust_env=False).json())
        lines = httpx.get(f"{url}/metrics", trust_env=False).text.splitlines()
    for words in map(str.split, lines):
        if words[:2] == ["#", "TYPE"] and words[2].startswith("hropedb_"):
            yield from [f"metric {words[2]}"] * (not words[2].endswith("_created"))
        elif words[0].startswith("hropedb_request_seconds_count{"):
            labels = words[0].partition("{")[2].split('",')
            yield from (f"metric hropedb_request_seconds {n.partition('=')[0]}" for n in labels)


def error_codes():
    for error in (getattr(hropedb, name) for name in hropedb.__all__ if name.endswith("Error")):
        yield f"error {error.__name__} {error.code}"


def catalog_views():
    with workspace():
        with hropedb.connect("store") as db:
            list(db.snapshots())
        [file] = Path("store").glob("catalog*.sqlite")
        with closing(sqlite3.connect(file)) as catalog:
            for (view,) in catalog.execute("SELECT name FROM sqlite_master WHERE type = 'view'"):
                columns = catalog.execute(f"SELECT * FROM {view}").description
                yield from (f"view {view} {column[0]}" for column in columns)
