"""Sends prompts to engines, keeping them busy without losing hits."""

import hashlib
import json
import secrets
import threading
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from hropedb.engines.client import Completion, Engine, complete, longest_prompt, usable_caches
from hropedb.engines.connection import (
    BUSY_PATIENCE_SECONDS,
    BusyError,
    EngineFailedError,
    RefusedError,
    StillRunningError,
)
from hropedb.engines.health import Health
from hropedb.errors import InvalidInputError, UnavailableError
from hropedb.export.hits import BlockCache, Cache, SlotCache, shared_with_previous
from hropedb.export.lanes import Lane
from hropedb.export.prompt import Prompt, ids_of
from hropedb.export.results import Result, read_answers, recording
from hropedb.planner.replicas import cut_points

_DEFAULT_PARAMS = {"max_tokens": 128, "temperature": 0}
_ASSUMED_CACHE_TOKENS = 1_000_000
_HANDOVER_SECONDS = 3  # how long a busy replica is waited for, while another is healthy
_RESERVED_PARAMS = ("prompt", "model", "stream", "stream_options", "n", "id_slot")


@dataclass(eq=False)
class _Job:
    ids: "array[int]"
    result: Result
    refused_by: Engine | None = None
    """Set while the job waits to be tried on one other replica. Its `result` has the error."""


class _Replicas:
    """The engines of a run, each judged by how its requests end."""

    def __init__(self, engines: list[Engine]) -> None:
        self.health = {engine: Health() for engine in engines}  # of those that are not lost
        self.last_loss: UnavailableError | None = None

    def has_healthy(self, besides: Engine) -> bool:
        return any(h.is_healthy for engine, h in self.health.items() if engine is not besides)

    def choose(self, besides: Engine | None) -> list[Engine]:
        others = [engine for engine in self.health if engine is not besides]
        return [e for e in others if not self.health[e].is_passed_over(0)] or others

    def judge(self, engine: Engine, outcome: Completion | Exception) -> bool:
        """Whether the engine should go on with its share, and not hand the rest to the others."""
        if (health := self.health.get(engine)) is None:
            return False
        has_other = self.has_healthy(besides=engine)
        if isinstance(outcome, Completion):
            health.succeeded()
        elif isinstance(outcome, EngineFailedError | StillRunningError | BusyError):
            health.doubted()
        if isinstance(outcome, UnavailableError):
            is_slow = isinstance(outcome, StillRunningError) and health.is_healthy
            if not is_slow and not (isinstance(outcome, BusyError) and has_other):
                del self.health[engine]
                self.last_loss = outcome
                return False
        return health.is_healthy or not has_other


@dataclass(eq=False)
class _Route:
    """A run of jobs on its way to one of an engine's caches."""

    engine: Engine
    cache: int
    jobs: list[_Job]
    lane: Lane
    model: Cache | None
    params: dict[str, Any]
    first_params: dict[str, Any]


def run(
    prompts: Iterable[Prompt],
    engines: Engine | Sequence[Engine],
    *,
    params: Mapping[str, Any] | None = None,
    concurrency: int = 32,
    cold: bool = False,
    output: str | PathLike[str] | None = None,
) -> Iterator[Result]:
    """Sends `prompts`, which are in serving order, and yields each result as it arrives.

    `params` go into every request. `concurrency` is for each vLLM or SGLang cache; a llama.cpp slot
    takes one prompt at a time. A `cold` run reuses nothing that the engines held before it.

    Each result is appended to `output` before it is yielded. Answers that the file already has are
    yielded first and not asked for again. One prompt's failure raises nothing: it is in its
    result's `error`.
    """
    engines = [engines] if isinstance(engines, Engine) else list(engines)
    params = {**_DEFAULT_PARAMS, **(params or {})}
    _check(engines, params, concurrency)
    jobs = [_job(prompt, engines[0].model, params) for prompt in prompts]
    with ExitStack() as stack:
        record = None
        if output is not None:
            answered = read_answers(Path(output))
            jobs = _unanswered(jobs, answered, output)
            record = stack.enter_context(recording(Path(output), answered))
            yield from answered
        for result in _serve(jobs, engines, params, concurrency, cold):
            if record:
                record(result)
            yield result


def _check(engines: list[Engine], params: dict[str, Any], concurrency: int) -> None:
    if not engines:
        raise InvalidInputError("a run needs an engine")
    if len({engine.url for engine in engines}) < len(engines):
        raise InvalidInputError("an engine is named twice")
    if len(models := {engine.model for engine in engines}) > 1:
        raise InvalidInputError(
            f"replicas must serve one model, not {' and '.join(sorted(models))}"
        )
    if reserved := [name for name in _RESERVED_PARAMS if name in params]:
        raise InvalidInputError(f"the parameter {reserved[0]} is set by the run itself")
    try:
        json.dumps(params, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"the parameters are not JSON: {error}") from error
    for name, value in (("max_tokens", params["max_tokens"]), ("concurrency", concurrency)):
        if type(value) is not int or value < 1:
            raise InvalidInputError(f"{name} must be a whole number from 1 up, not {value!r}")


def _job(prompt: Prompt, model: str, params: dict[str, Any]) -> _Job:
    ids = ids_of(prompt)
    # Messages rather than ids, since some chat templates put today's date in the prompt.
    identity = json.dumps([model, params, prompt.messages or ids], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
    result = Result(prompt.id, len(ids), chunk_spans=prompt.chunk_spans, digest=digest)
    return _Job(array("I", ids), result)


def _unanswered(jobs: list[_Job], answered: list[Result], output: object) -> list[_Job]:
    digests = {job.result.id: job.result.digest for job in jobs}
    for result in answered:
        if digests.get(result.id) != result.digest:
            raise InvalidInputError(
                f"{output} is from another run: its answer to {result.id!r} had another prompt, "
                "model or parameters. Delete the file, or name another"
            )
    done = {result.id for result in answered}
    return [job for job in jobs if job.result.id not in done]


def _serve(
    jobs: list[_Job], engines: list[Engine], params: dict[str, Any], concurrency: int, cold: bool
) -> Iterator[Result]:
    """Refuses what can't fit, sends the rest, and hands a failing replica's share to the others."""
    longest = max(map(longest_prompt, engines))
    for job in jobs:
        if not job.ids:
            yield replace(job.result, error="the prompt is empty")
        elif len(job.ids) > longest:
            reason = f"the prompt has {len(job.ids):,} tokens, and the context only {longest + 1:,}"
            yield replace(job.result, error=reason)
    waiting = dict.fromkeys(job for job in jobs if 0 < len(job.ids) <= longest)
    if cold:  # llama.cpp ignores a salt, and `_route` has its slots read nothing instead
        params = params | {"cache_salt": secrets.token_hex(16)}
    replicas = _Replicas(engines)
    while waiting:
        if not replicas.health:
            raise UnavailableError(f"{replicas.last_loss}; {len(waiting):,} prompts are unanswered")
        refuser = next(iter(waiting)).refused_by
        batch = [job for job in waiting if job.refused_by is refuser]
        outcomes: Iterable[tuple[_Job, Result]] = [(job, job.result) for job in batch]
        if caches := [(e, n) for e in replicas.choose(refuser) for n in range(usable_caches(e))]:
            shares = zip(caches, _split(batch, len(caches)), strict=False)
            routes = [_route(*cache, share, params, concurrency, cold) for cache, share in shares]
            outcomes = _dispatch(routes, replicas)
        for job, result in outcomes:
            del waiting[job]
            yield result


def _split(jobs: list[_Job], ways: int) -> list[list[_Job]]:
    prompts = [job.ids for job in jobs]
    cuts = cut_points([len(ids) for ids in prompts], shared_with_previous(prompts), ways)
    return [jobs[start:stop] for start, stop in pairwise(cuts)]


def _route(
    engine: Engine,
    cache: int,
    jobs: list[_Job],
    params: dict[str, Any],
    concurrency: int,
    cold: bool,
) -> _Route:
    slotted = engine.kind == "llama.cpp"
    room_tokens = engine.cache_tokens or _ASSUMED_CACHE_TOKENS
    lane = Lane(
        [job.ids for job in jobs],
        width=1 if slotted else concurrency,
        room_tokens=room_tokens,
        leaders_first=engine.kind in ("SGLang", "unknown"),  # vLLM shares within a batch
    )
    model: Cache | None = None
    if slotted:
        model = SlotCache()
    elif engine.block_tokens:
        model = BlockCache(engine.block_tokens, room_tokens if engine.caching else 0)
    first_params = {"cache_prompt": False} if cold and slotted else {}
    return _Route(engine, cache, jobs, lane, model, params, first_params)


def _dispatch(routes: list[_Route], replicas: _Replicas) -> Iterator[tuple[_Job, Result]]:
    """Runs the routes until each is done or its engine is failing, and yields the jobs that end.

    Only this thread touches lanes and cache models. Each request has a thread that reports to it:
    None when the prompt has been read, and then the answer or an error.
    """
    reports: SimpleQueue[tuple[_Route, int, Completion | Exception | None]] = SimpleQueue()

    def send(route: _Route, index: int, params: dict[str, Any], busy_seconds: float) -> None:
        outcome: Completion | Exception
        try:
            outcome = complete(
                route.engine,
                route.jobs[index].ids,
                params,
                cache=route.cache,
                on_first_token=lambda: reports.put((route, index, None)),
                busy_seconds=busy_seconds,
            )
        except Exception as error:
            outcome = error
        reports.put((route, index, outcome))

    predicted: dict[_Job, int | None] = {}  # of the jobs in flight
    halted: set[Engine] = set()
    while True:
        for route in routes:
            while route.engine not in halted and (index := route.lane.take()) is not None:
                job = route.jobs[index]
                predicted[job] = route.model.serve(job.ids) if route.model else None
                can_hand_over = replicas.has_healthy(besides=route.engine)
                busy_seconds = _HANDOVER_SECONDS if can_hand_over else BUSY_PATIENCE_SECONDS
                arguments = route, index, _params_for(route, index), busy_seconds
                threading.Thread(target=send, args=arguments, daemon=True).start()
        if not predicted:
            return
        route, index, outcome = reports.get()
        if outcome is None:
            route.lane.was_read(index)
            continue
        route.lane.finish(index)
        job = route.jobs[index]
        result = replace(job.result, engine=route.engine.url, error=None)
        prediction = predicted.pop(job)
        if not replicas.judge(route.engine, outcome):
            halted.add(route.engine)
        if isinstance(outcome, Completion):
            yield job, replace(result, predicted_cached_tokens=prediction, **vars(outcome))
        elif isinstance(outcome, RefusedError) and not job.refused_by and len(replicas.health) > 1:
            job.refused_by, job.result = route.engine, replace(result, error=str(outcome))
        elif isinstance(outcome, RefusedError | StillRunningError):
            yield job, replace(result, error=str(outcome))
        elif not isinstance(outcome, UnavailableError):
            raise outcome


def _params_for(route: _Route, index: int) -> dict[str, Any]:
    params = route.params | (route.first_params if index == 0 else {})
    if route.engine.context_tokens:  # SGLang refuses an answer that might not fit
        room = route.engine.context_tokens - len(route.jobs[index].ids)
        params["max_tokens"] = max(1, min(params["max_tokens"], room))
    return params
