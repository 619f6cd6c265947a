"""Retention rules: how they are checked and stored, and which one a document has."""

from dataclasses import astuple, replace
from datetime import timedelta
from hashlib import sha256

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_count, check_line
from hropedb.protocol.service import Retention
from hropedb.storage import paging
from hropedb.storage.backend import Reader, Space, Writer
from hropedb.storage.records import pack, unpack

DEFAULT_UNDO_WINDOW = timedelta(days=7)
MICROSECOND = timedelta(microseconds=1)
RECORDING_AUTHOR = "hropedb gateway"
"""Of the snapshots that hold recorded exchanges. Retention may drop even such a `main`."""


def load_rules(reader: Reader) -> dict[str, Retention]:
    rules = {}
    for page in paging.values(paging.within(reader), Space.RETENTION):
        for _, value in page:
            prefix, keep_last, *spans = unpack(value, "a retention rule")
            rules[prefix] = Retention(
                keep_last, *(None if s is None else s * MICROSECOND for s in spans)
            )
    return dict(sorted(rules.items()))


def check_rule(prefix: str, rule: Retention) -> None:
    check_line(prefix, "the prefix")
    if rule.keep_last is not None:
        check_count(rule.keep_last, "keep_last", 1)
    for name in ("max_age", "max_idle", "undo_window"):
        span = getattr(rule, name)
        if span is not None and not (isinstance(span, timedelta) and 0 <= span.days < 3_650_000):
            raise InvalidInputError(
                f"{name} must be a timedelta of 0 to 10,000 years, not {span!r}"
            )


def store_rule(writer: Writer, prefix: str, rule: Retention) -> None:
    check_rule(prefix, rule)
    keep_last, *spans = astuple(rule)
    value = pack((prefix, keep_last, *(None if s is None else s // MICROSECOND for s in spans)))
    key = sha256(prefix.encode()).digest()
    writer.set_value(Space.RETENTION, key, None if rule == Retention() else value)


def rule_for(rules: dict[str, Retention], doc: str) -> Retention:
    """The rule with the longest prefix of `doc`. Only the undo window comes from shorter ones."""
    fitting = [rules[prefix] for prefix in sorted(filter(doc.startswith, rules), key=len)]
    windows = [DEFAULT_UNDO_WINDOW, *(r.undo_window for r in fitting if r.undo_window is not None)]
    return replace(fitting[-1] if fitting else Retention(), undo_window=windows[-1])
