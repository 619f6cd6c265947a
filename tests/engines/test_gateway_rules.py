"""Three of the gateway's rules, on random traffic through two workers that share a store.

Tenants stay apart. A request that needs no change goes on byte for byte. The engine is the judge.
"""

import json
import random
from contextlib import ExitStack
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hropedb.errors import UnavailableError
from hropedb.gateway import preparation
from hropedb.gateway.recording import holdout
from hropedb.gateway.recording.exchange import Facts, Summary
from hropedb.gateway.rewrite import Rewrite, RewriteRefusedError
from hropedb.traffic.usage import Usage
from hropedb.versioning.commit import Committer
from tests.engines.scripted import ASK, CHAT, bearing, plainly, proxied, sample, upstream
from tests.engines.servers import counter, llama_server
from tests.engines.workloads import hropedb
from tests.server.helpers import eventually, make_token

pytestmark = pytest.mark.slow

TENANTS = ("", "team1", "team10", "team1/sub")
ROUTES = (
    *(CHAT, "/v1/completions", "/v1/embeddings", "/v1/responses", "/v1/responses/input_tokens"),
    *("/v1/messages", "/v1/messages/count_tokens"),
)

texts = st.text(st.characters(exclude_categories=()), max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts
objects = st.dictionaries(texts | st.sampled_from(["type", "text"]), scalars, max_size=3)
values = scalars | objects | st.lists(scalars | objects, max_size=3)
messages = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant"]), "content": values}
)
bodies = st.fixed_dictionaries(
    {"messages": st.lists(messages, max_size=3)},
    optional=dict.fromkeys(("model", "input", "prompt", "system", "user", "tools", "x"), values),
)


@st.composite
def spellings(draw, bodies=bodies):
    """A body's bytes, as one of many clients would write them."""
    options = {"indent": draw(st.sampled_from([None, 0, 2])), "ensure_ascii": draw(st.booleans())}
    space = draw(st.sampled_from(["", " ", "\r\n"]))
    return f"{space}{json.dumps(draw(bodies), **options)}{space}".encode(errors="backslashreplace")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Two workers before two replicas, a token of each tenant, and what the replicas saw."""
    store, seen = tmp_path_factory.mktemp("rules") / "store", []
    tokens = {tenant: bearing(make_token(store, "read", tenant)) for tenant in TENANTS}
    with upstream() as one, upstream() as two, ExitStack() as stack:
        one.seen = two.seen = seen
        choices = {}, {"record": "log", "optimize": ("tools", "passages", "history")}
        workers = [stack.enter_context(proxied(store, one, two, **each)) for each in choices]
        yield workers, tokens, seen


@settings(max_examples=80)
@given(st.sampled_from(ROUTES), spellings(), st.binary(max_size=30), st.integers(0, 1))
def test_what_needs_no_change_passes_byte_for_byte(world, route, content, answered, worker):
    workers, tokens, seen = world
    servers = {each.server for each in seen}
    for server in servers:
        server.answer = lambda seen: seen.reply(b'{"id": "r", "x": "%b"}' % answered.hex().encode())
    answer = workers[worker].post(route, content=content, headers=tokens[""])
    assert (seen[-1].path, seen[-1].content) == (route, content)
    assert answer.headers["x-hropedb-result"] == "unchanged"
    assert seen[-1].server not in servers or answer.json()["x"] == answered.hex()


def test_no_two_tenants_ever_share_a_salt(world):
    workers, tokens, seen = world
    owners, salts = {}, {}

    @settings(max_examples=100)
    @given(st.sampled_from(ROUTES), st.sampled_from(TENANTS[1:]), st.integers(0, 1), st.data())
    def send(route, tenant, worker, data):
        body = data.draw(bodies)
        choice = data.draw(st.sampled_from(["none", "own", "another's"]))
        if choice != "none":
            body["cache_salt"] = "pepper" if choice == "own" else max(owners, default=None)
        content = data.draw(spellings(st.just(body)))
        workers[worker].post(route, content=content, headers=tokens[tenant])

        sent = seen[-1].body
        salt = sent.pop("cache_salt")
        assert owners.setdefault(salt, tenant) == tenant
        assert salts.setdefault((tenant, body.pop("cache_salt", None)), salt) == salt
        assert sent == json.loads(json.dumps(body))
        assert choice != "none" or seen[-1].content.endswith(content.lstrip()[1:])

    send()
    assert set(owners.values()) == set(TENANTS[1:])


@pytest.mark.parametrize(
    "refusal",
    ["Unknown parameter: 'cache_salt'.", "cache_salt: Extra inputs are not permitted"],
)
def test_an_upstream_that_takes_no_salt_gets_none(folder, refusal):
    def hosted(seen):
        is_salted = "cache_salt" in seen.body
        seen.reply({"error": {"message": refusal}}, 400) if is_salted else plainly(seen)

    content, token = json.dumps(ASK, indent=1).encode(), bearing(make_token(folder, "read", "team"))
    with upstream(hosted) as engine, proxied(folder, engine) as api:
        assert all(api.post(CHAT, content=content, headers=token).is_success for _ in range(3))
    assert [seen.content for seen in engine.seen[1:]] == [content] * 3


def test_a_refusal_that_quotes_the_salt_does_not_end_the_salting(folder):
    def quoting(seen):
        said = {"message": f"unknown field in {seen.body}"}
        seen.reply(said, 400) if "bad" in seen.body else plainly(seen)

    token = bearing(make_token(folder, "read", "team"))
    with upstream(quoting) as engine, proxied(folder, engine) as api:
        for body in (ASK | {"bad": 1}, ASK, ASK | {"bad": 1}, ASK):
            api.post(CHAT, json=body, headers=token)
    assert ["cache_salt" in seen.body for seen in engine.seen] == [True, False, True, True, True]


def test_a_stored_response_is_its_makers_and_its_tenants_across_workers_and_restarts(folder):
    def respond(seen):
        id = f"resp_{len(made)}"
        made[id] = seen.server
        if not (seen.body or {}).get("stream"):
            return seen.reply({"id": id})
        seen.start()
        return seen.event({"type": "response.completed", "response": {"id": id}})

    rng, made, owners = random.Random(1), {}, {}
    tokens = {tenant: bearing(make_token(folder, "read", tenant)) for tenant in TENANTS}
    with upstream(respond) as one, upstream(respond) as two:
        for _restart in range(2):
            with proxied(folder, one, two) as first, proxied(folder, two, one) as second:
                for _ in range(60):
                    api, tenant = rng.choice([first, second]), rng.choice(TENANTS)
                    named = rng.choice([*owners, *[None] * (len(owners) // 2 + 1)])
                    body = {"input": str(rng.random()), "stream": rng.random() < 0.5}
                    asked, before = ("POST", "/v1/responses"), len(made)
                    if named and rng.random() < 0.4:
                        method, end = rng.choice([("GET", ""), ("DELETE", ""), ("POST", "/cancel")])
                        asked, body = (method, f"/v1/responses/{named}{end}"), None
                    elif named:
                        body["previous_response_id"] = named
                    answer = api.request(*asked, json=body, headers=tokens[tenant])

                    if named and owners[named] != tenant:
                        assert answer.status_code == (400 if body else 404) and len(made) == before
                        continue
                    assert answer.is_success
                    assert not named or made[f"resp_{before}"] is made[named]
                    if body:
                        owners[f"resp_{before}"] = tenant
    assert one.seen and two.seen


class Rewriter:
    def __init__(self, outcome):
        self.outcome = outcome

    def rewrite(self, request, headers, tenant, *, is_count=False):
        assert "authorization" not in headers
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


@pytest.mark.parametrize(
    "outcome", [KeyError("a bug"), UnavailableError("no store"), Rewrite({"x": float("nan")})]
)
def test_if_the_optimiser_fails_the_request_goes_on_and_a_counter_rises(
    folder, monkeypatch, outcome
):
    make, rewriter = preparation.Preparer.__init__, Rewriter(outcome)
    monkeypatch.setattr(preparation.Preparer, "__init__", lambda *a: make(*a[:-1], rewriter))
    content = json.dumps(ASK, indent=3).encode()
    with upstream() as engine, proxied(folder, engine) as api:
        before = sample(api, "failures_total", part="optimizer")
        answer = api.post(CHAT, content=content, headers=bearing("any"))
        assert answer.headers["x-hropedb-result"] == "optimizer-failed"
        assert sample(api, "failures_total", part="optimizer") == before + 1
        rewriter.outcome = RewriteRefusedError("signed thinking")
        assert api.post(CHAT, content=content).status_code == 503
    assert [seen.content for seen in engine.seen] == [content]


def test_if_the_recorder_fails_the_request_goes_on_and_a_counter_rises(folder, monkeypatch):
    def full(*_):
        raise UnavailableError("the disk is full")

    monkeypatch.setattr(Committer, "commit", full)
    with upstream() as engine, proxied(folder, engine, record="log") as api:
        before = sample(api, "recordings_dropped_total")
        assert all(api.post(CHAT, json=ASK).is_success for _ in range(3))
        eventually(lambda: sample(api, "recordings_dropped_total") == before + 3, 30)


def test_a_holdout_is_reported_in_the_engines_own_counts(folder):
    rng, computed = random.Random(4), {False: [], True: []}
    passages = [f"<doc>{word * 30}</doc>\n" for word in ("ash ", "birch ", "cedar ", "fir ")]
    options = {"record": "log", "optimize": ("passages",), "pin": 0, "holdout": 0.3}
    with llama_server() as llama, proxied(folder, llama.url, **options) as api:
        for number in range(40):
            content = "".join(rng.sample(passages, 4)) + f"Question {number}?"
            body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
            answer = api.post(CHAT, json=body)
            is_held_out = "held-out" in answer.headers["x-hropedb-result"]
            computed[is_held_out].append(answer.json()["timings"]["prompt_n"])
        total = counter(llama.url, "llamacpp:prompt_tokens_total")
        eventually(lambda: len(api.get("/v1/traffic").json()["items"]) == 40)
        found = api.get("/v1/traffic/explain").json()["holdout"]
    groups = found["optimized"], found["held_out"]
    assert sum(group["prompt_tokens"] - group["cached_tokens"] for group in groups) == total
    assert found["saving"] == pytest.approx(1 - mean(computed[False]) / mean(computed[True]))
    assert 0 < found["interval"][0] < found["saving"] < found["interval"][1] < 1
    shown = hropedb("--store", folder, "explain", "--recorded", "log").stdout
    assert f"saves {found['saving']:.1%} of computed tokens (95% interval" in shown


def conversations(rng, count, is_held_out, saving):
    """Requests of one conversation are alike, which an interval over requests would overlook."""
    for number in range(count):
        size = rng.lognormvariate(7, 0.6)
        for _ in range(rng.randrange(1, 12)):
            computed = round(size * rng.uniform(0.8, 1.2) * (1 - saving))
            usage = Usage(computed + 500, 500)
            facts = Facts(0, CHAT, "m", 200, "served", "", "", is_held_out, usage, 0, 0, 0, 0)
            yield Summary("", f"{is_held_out}/{number}", "", "", facts)


@pytest.mark.parametrize("saving", [0, 0.3])
def test_the_holdouts_interval_covers_the_true_saving_19_times_in_20(saving):
    rng, covered, widths = random.Random(2), 0, 0
    for _ in range(200):
        found = [*conversations(rng, 80, False, saving), *conversations(rng, 25, True, 0)]
        low, high = holdout.compare(found).interval
        covered, widths = covered + (low <= saving <= high), widths + high - low
    assert 180 <= covered <= 198 and widths / 200 < 0.8


def test_a_holdout_claims_no_more_than_its_counts_allow():
    rng = random.Random(3)
    optimized = list(conversations(rng, 9, False, 0))
    assert holdout.compare(conversations(rng, 9, None, 0)) is None
    assert holdout.compare(optimized).saving is None
    few = holdout.compare([*optimized, *conversations(rng, 2, True, 0)])
    assert few.saving is not None and few.interval is None
