"""From a URL to libpq's parameters, and to the one schema that holds the store."""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from hropedb.errors import InvalidInputError

_SEARCH_PATH_OPTION = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)", re.IGNORECASE)
_FIRST_SCHEMA = re.compile(r'\s*(?:"((?:[^"]|"")*)"|([^,\s]*))')
_SCHEMAS = """
SELECT current_schema(), (
    SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('hropedb_store'))"""


class Location(NamedTuple):
    """`search_path` is the one in libpq's `options`, which a pooler would refuse or drop."""

    parameters: dict[str, Any]
    search_path: str | None

    @property
    def name(self) -> str:
        """For messages. It has no password."""
        host, port, database = map(self.parameters.get, ("host", "port", "dbname"))
        return f"postgresql://{host or ''}{f':{port}' if port else ''}/{database or ''}"

    def find_schema(self, connection: psycopg.Connection[Any]) -> str:
        """The first schema of the search path. Raises where that may not be the one meant."""
        with connection.transaction():
            if self.search_path is not None:
                connection.execute("SELECT set_config('search_path', %s, true)", [self.search_path])
            [(first, with_store)] = connection.execute(_SCHEMAS).fetchall()
        named = _first_schema(self.search_path or "")
        if first is None or named not in (None, first):
            which = f"the schema {named!r}" if named else "a schema of its search path"
            raise InvalidInputError(f"{self.name} lacks {which}, or this user may not use it")
        if named is None and with_store not in (None, first):
            raise InvalidInputError(
                f"{self.name} has a store in the schema {with_store!r}, but the search path begins "
                f"with {first!r}. Name the one you mean: ?options=-csearch_path%3D{with_store}"
            )
        return str(first)


def _first_schema(search_path: str) -> str | None:
    quoted, plain = _FIRST_SCHEMA.findall(search_path)[0]
    name: str = quoted.replace('""', '"') or plain.encode().lower().decode()
    return None if name in ("", "$user") else name


def parse(url: str) -> Location:
    """Takes libpq's URLs, and SQLAlchemy's, which name a driver: `postgresql+psycopg://`."""
    parameters = _parameters("postgresql://" + url.partition("://")[2])
    options = parameters.get("options", os.environ.get("PGOPTIONS", ""))
    if not (paths := _SEARCH_PATH_OPTION.findall(options)):
        return Location(parameters, None)
    parameters["options"] = _SEARCH_PATH_OPTION.sub("", options).strip()
    return Location(parameters, re.sub(r"\\(.)", r"\1", paths[-1]))


def _parameters(url: str) -> dict[str, Any]:
    """A malformed URL is never quoted, since any part of it may be the password."""
    has_stray_at = re.match(r"\w+://[^@/]*[@/][^?]*@", url)
    with suppress(psycopg.Error, ValueError):
        parts = conninfo_to_dict(url)
        if not has_stray_at and re.fullmatch(r"[0-9,]*", str(parts.get("port", ""))):
            return parts
    if "@" not in (query := url.partition("?")[2]):
        known = {"ssl", *(option.keyword.decode() for option in pq.Conninfo.get_defaults())}
        for name in re.findall(r"(?:^|&)([\w.-]+)=", query):
            if name not in known:
                raise InvalidInputError(
                    f"the PostgreSQL URL has the option {name!r}, which libpq does not know. "
                    "A schema is named with ?options=-csearch_path%3DNAME"
                )
    raise InvalidInputError(
        "the PostgreSQL URL is malformed. The form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        "?OPTION=VALUE, with any of @ / ? % in a part written as %40 %2F %3F %25"
    )
