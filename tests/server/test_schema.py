"""schemathesis, against a real server: no 5xx, and no answer that the schema does not describe."""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import hropedb
from tests.backends.http import serving
from tests.server.helpers import client

EXAMPLES = int(os.environ.get("HROPEDB_SCHEMA_EXAMPLES", 10))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
DOCS = {"text": '{"role":"user","content":"é"}\n', "bytes": b"\xff\n", "tokens": [1, 2, 3]}
REAL = {"branch": "main", "at": "side", "source": "side", "prefix": ""}


def aimed(value, doc):
    """With names that exist, since random ones would seldom get past a 404."""
    if isinstance(value, list):
        return [aimed(item, doc) for item in value]
    if not isinstance(value, dict):
        return value
    real, blind = REAL | {"doc": doc}, ("as_of", "cursor", "expect")
    return {key: real.get(key, aimed(v, doc)) for key, v in value.items() if key not in blind}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    with serving(folder) as url, hropedb.connect(folder) as db, client(url) as api:
        schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
        schema.validate()
        yield url, db, schema
        assert not db.verify().problems


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_the_server_keeps_to_its_schema(server, mode, subtests):
    url, db, schema = server
    successes = set()
    for operation in (found.ok() for found in schema.get_all_operations()):
        is_valid = mode.is_positive
        if operation.path == "/v1/feed" or not (is_valid or operation.query or operation.body):
            continue  # a feed has no end, and the others take nothing that could be invalid
        for doc, content in DOCS.items():
            if db.put(doc, content) and "side" not in db.branches(doc) + db.tags(doc):
                db.branch(doc).fork("side")

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(operation.as_strategy(generation_mode=mode), st.sampled_from([*DOCS, None]))
        def fuzz(case, doc):
            if doc:
                case.path_parameters, case.headers = aimed(dict(case.path_parameters), doc), {}
                case.query, case.body = aimed(case.query, doc), aimed(case.body, doc)
            response = case.call_and_validate(base_url=url, checks=CHECKS)
            if response.status_code < 300:
                successes.add(case.operation.label)

        with subtests.test(operation.label):
            fuzz()
    assert len(successes) > 30 or not mode.is_positive
