"""Replicas that go wrong in every way, behind the gateway and in `run`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from hropedb import UnavailableError, export
from hropedb.engines import health
from hropedb.export import runner
from tests.engines.scripted import ASK, CHAT, proxied, sample, upstream

pytestmark = pytest.mark.slow

PROMPTS = [export.Prompt(str(number), [], [number, 1, 2]) for number in range(40)]


def sound(seen):
    seen.start()
    seen.event({"choices": [{"text": "sound", "finish_reason": "stop"}]})


def errs_in_stream(seen):
    seen.start()
    seen.event({"error": {"message": "the engine core is dead", "code": 500}})


def ends_early(seen):
    seen.start()
    seen.event({"choices": [{"text": "so"}]})


def breaks_off(seen):
    seen.start(headers={"Content-Length": "999"})


def answers_nonsense(seen):
    seen.reply(b"<html>")


def hangs_up(seen):
    pass


def answering(status):
    def answer(seen):
        seen.reply({"error": {"message": "no"}}, status)

    answer.__name__ = str(status)
    return answer


STATUSES = [answering(status) for status in (400, 404, 429, 500, 502, 503, 504)]
FAULTS = [errs_in_stream, ends_early, breaks_off, answers_nonsense, hangs_up, *STATUSES]


def listing(answer):
    """With the list of models that `Engine` asks for first."""
    models = {"data": [{"id": "m"}]}
    return lambda seen: seen.reply(models) if seen.path.endswith("/models") else answer(seen)


def is_served(api, number):
    messages = [{"role": "user", "content": f"question {number}"}]
    try:
        return "sound" in api.post(CHAT, json=ASK | {"messages": messages}).text
    except httpx.TransportError:
        return False


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_replica_that_fails_fast_does_not_draw_the_traffic(folder, fault):
    def slowly(seen):
        threading.Event().wait(0.02)
        sound(seen)

    with (
        upstream(fault) as broken,
        upstream(slowly) as healthy,
        proxied(folder, broken, healthy) as api,
        ThreadPoolExecutor(4) as pool,
    ):
        served = list(pool.map(lambda number: is_served(api, number), range(60)))
        assert sum(served) >= 50 and 0 < len(broken.seen) <= 10
        assert all(is_served(api, number) for number in range(60) if not served[number])


def test_a_replica_is_taken_back_once_it_serves_again(folder, monkeypatch):
    monkeypatch.setattr(health, "_REST_SECONDS", 0)
    with upstream(answering(500)) as one, upstream(sound) as two, proxied(folder, one, two) as api:
        assert is_served(api, 0) and sample(api, "replica_healthy", replica=one.url) == 0
        one.answer = sound
        assert all(is_served(api, number) for number in range(1, 9))
        assert len(one.seen) > 2 and sample(api, "replica_healthy", replica=one.url) == 1


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (500, 2)])
def test_a_bad_request_is_not_spread_and_blames_no_replica(folder, status, tries):
    with (
        upstream(answering(status)) as one,
        upstream(answering(status)) as two,
        upstream(answering(status)) as three,
        proxied(folder, one, two, three) as api,
    ):
        assert api.post(CHAT, json=ASK).json() == {"error": {"message": "no"}}
        assert sum(len(each.seen) for each in (one, two, three)) == tries
        assert all(sample(api, "replica_healthy", replica=each.url) for each in (one, two, three))


@pytest.fixture
def stalls():
    done = threading.Event()
    yield lambda seen: done.wait(30)
    done.set()


def test_the_gateway_never_repeats_work_that_timed_out(folder, stalls):
    with (
        upstream(stalls) as one,
        upstream(stalls) as two,
        proxied(folder, one, two, engine_timeout=0.3) as api,
    ):
        answer = api.post(CHAT, json=ASK)
    assert (answer.status_code, answer.headers["x-should-retry"]) == (504, "false")
    assert "--engine-timeout" in answer.json()["error"]["message"]
    assert len(one.seen) + len(two.seen) == 1


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_run_hands_a_failing_replicas_share_to_the_others(fault, monkeypatch):
    monkeypatch.setattr(runner, "_HANDOVER_SECONDS", 0)
    monkeypatch.setattr("hropedb.engines.connection._CONNECTION_PATIENCE_SECONDS", 0)
    with (
        upstream(listing(fault)) as broken,
        upstream(listing(sound)) as healthy,
        export.Engine(broken.url) as one,
        export.Engine(healthy.url) as two,
    ):
        results = list(export.run(PROMPTS, [one, two], concurrency=1))
    assert sorted(result.id for result in results) == sorted(prompt.id for prompt in PROMPTS)
    unrepeatable = health._DOUBTS_PER_FAILURE if fault.__name__ == "504" else 0
    assert sum(result.text != "sound" for result in results) == unrepeatable


def test_run_reports_a_prompt_that_fails_everywhere_and_goes_on():
    def picky(seen):
        answering(500)(seen) if 4 < seen.body["prompt"][0] < 10 else sound(seen)

    with (
        upstream(listing(picky)) as first,
        upstream(listing(picky)) as second,
        export.Engine(first.url) as one,
        export.Engine(second.url) as two,
    ):
        for engines in ([one], [one, two]):
            results = list(export.run(PROMPTS, engines, concurrency=1))
            assert len(results) == 40
            assert sorted(r.id for r in results if r.error) == list("56789")


def test_run_never_repeats_work_that_timed_out(stalls):
    with upstream(listing(stalls)) as stuck, export.Engine(stuck.url, timeout=0.2) as engine:
        results = []
        with pytest.raises(UnavailableError, match="37 prompts are unanswered"):
            results += export.run(PROMPTS, engine, concurrency=1)
    assert len({tuple(seen.body["prompt"]) for seen in stuck.seen[1:]}) == len(stuck.seen) - 1 == 3


@pytest.mark.parametrize("base", ["/api/v3", "/openai", "/mounted/v1"])
def test_run_finds_the_base_path_and_keeps_loopback_from_a_proxy(base, monkeypatch):
    def only_there(seen):
        listing(sound)(seen) if seen.path.rpartition("/")[0] == base else seen.reply({}, 404)

    with upstream(only_there) as served, upstream() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with export.Engine(served.url + base.removesuffix("/v1")) as engine:
            assert [result.text for result in export.run(PROMPTS[:1], engine)] == ["sound"]
    assert not proxy.seen
