"""Catches a table in which the rows of one request are really of two: two runs, or two askings."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from hropedb.workload.hits import RANK_COLUMN, Column, Group, Hits

_RUN_COLUMN = re.compile(
    r"(trace|request|session|conversation|thread|run|experiment|turn|user|span|call|event)(id)?"
    r"|(run|system|model|retriever)(name|tag)?|tag|method|timestamp|id|(query|question)id|qid"
)


def check_one_run(hits: Hits, groups: Mapping[str, Group], chunk_ids: Column) -> None:
    """Raises `InvalidInputError`, which names the column that parts the two if there is one."""
    ranks = hits.column(filter(RANK_COLUMN.fullmatch, hits.used.get("rank", ())))
    scores = hits.column(hits.used.get("score", ()))
    others = {name: hits.column([name]) for name in hits.unused()}
    runs = {name: column for name, column in others.items() if _RUN_COLUMN.fullmatch(name)}
    tags = {name: runs[name] for name in runs if hits.records.format == "TREC run"}
    for id, group in groups.items():
        distinct = {ranks[row] for row in group}
        if len(distinct) == len(group):
            suspects = tags
        elif len(distinct) > 1:  # a rank repeats, so any column that explains it is suspect
            suspects = tags | {n: c for n, c in others.items() if _parts(c, ranks, group)}
        else:  # with no ranks to go by, only a column's name tells
            suspects = {} if hits.options.chosen("request") else runs
        for name, column in suspects.items():
            values = [*dict.fromkeys(column[row] for row in group if column[row] is not None)]
            is_run_id = name in ("tag", "traceid", "runid")
            if len(values) > 1 and (len(values) < len(group) or is_run_id):
                raise _two_runs(hits, id, name, values)
        if 1 < len(distinct) < len(group) and (row := _restart(group, ranks, scores, chunk_ids)):
            cause = f"request {id!r:.200} has rank {ranks[row]} again, so this is a second run"
            raise hits.records.source.error(hits.lines[row], f"{cause}: give a file with one")


def _parts(column: Column, ranks: Column, group: Group) -> bool:
    """Whether each of the column's values has a ranking of its own, from the same first rank."""
    by_value: dict[Any, list[str]] = {}
    for row in group:
        by_value.setdefault(column[row], []).append(str(ranks[row]).zfill(20))
    rankings = by_value.values()
    return len({*map(min, rankings)}) == 1 and all(len({*r}) == len(r) for r in rankings)


def _restart(group: Group, ranks: Column, scores: Column, chunk_ids: Column) -> int | None:
    """A row that repeats an earlier rank, and is neither a tie nor that same hit again."""
    first_rows: dict[Any, int] = {}
    is_doubled = 2 * len({ranks[row] for row in group}) <= len(group)
    for before, row in pairwise([group[0], *group]):
        first = first_rows.setdefault(ranks[row], row)
        has_same_score = scores[row] is not None and scores[row] == scores[first]
        is_tie = ranks[before] == ranks[row] or (has_same_score and not is_doubled)
        if chunk_ids[first] != chunk_ids[row] and not is_tie:
            return row
    return None


def _two_runs(hits: Hits, id: str, column: str, values: Sequence[Any]) -> Exception:
    name, shown = hits.records.spelled(column), " and ".join(f"{v!r:.60}" for v in values[:2])
    joined = "+".join([*map(hits.records.spelled, hits.used["request"]), name])
    return hits.records.error(
        f"request {id!r:.200} has rows whose {name} is {shown}: give --where "
        f"{name}={values[0]!s:.60} to read one, or --column request={joined} to read each apart"
    )
