"""Which values pass a search's filter, and which namespaces a listing's conditions."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.store.base import MatchCondition

from hropedb import InvalidInputError

Test = Callable[[Any], bool]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def fields_test(wanted: Mapping[str, Any]) -> Test:
    """Whether a value has these fields. An unknown operator is an error before any is looked at."""
    tests = {field: _test(each) for field, each in wanted.items()}
    return lambda value: (
        isinstance(value, dict) and all(test(value.get(field)) for field, test in tests.items())
    )


def _test(wanted: Any) -> Test:
    if isinstance(wanted, list | tuple):
        tests = list(map(_test, wanted))
        return lambda value: (
            isinstance(value, list)
            and len(value) == len(tests)
            and all(map(operator.call, tests, value))
        )
    if not isinstance(wanted, Mapping):
        return _comparison("$eq", wanted)
    if not any(field.startswith("$") for field in wanted):
        return fields_test(wanted)
    tests = [_comparison(name, operand) for name, operand in wanted.items()]
    return lambda value: all(test(value) for test in tests)


def _comparison(name: str, operand: Any) -> Test:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERINGS:
        known = ", ".join(_EQUALITIES | _ORDERINGS)
        raise InvalidInputError(f"unknown operator {name!r} in the filter: use {known}")

    def is_in_order(value: Any) -> bool:
        """As numbers if both are, or else as strings, such as dates. A missing field fails."""
        try:
            return bool(_ORDERINGS[name](float(value), float(operand)))
        except (TypeError, ValueError, OverflowError):
            return type(value) is type(operand) is str and bool(_ORDERINGS[name](value, operand))

    return is_in_order


def meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    """Whether it begins or ends with the condition's path, in which `*` is any one label."""
    if condition.match_type not in ("prefix", "suffix"):
        raise InvalidInputError(f"unknown match type {condition.match_type!r}")
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(namespace[::step], condition.path[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(p in (n, "*") for n, p in pairs)
