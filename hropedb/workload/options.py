"""What a user can say about a file where it has several readings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from hropedb.workload.fields import plain

Quoting = Literal["none", "csv"]


@dataclass(frozen=True)
class ReadOptions:
    """`columns` maps a role to the columns that play it: several for a joined id, or none.

    `where` keeps only the records that have these values. `quoting` is for TSV.
    """

    encoding: str | None = None
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    where: Mapping[str, str] = field(default_factory=dict)
    quoting: Quoting | None = None

    def chosen(self, role: str) -> tuple[str, ...] | None:
        """The plain names of the columns given for a role, or None if it is left to the reader."""
        names = self.columns.get(role)
        return None if names is None else tuple(map(plain, names))

    def names(self, role: str, usual: Collection[str]) -> tuple[str, ...]:
        chosen = self.chosen(role)
        return tuple(usual) if chosen is None else chosen

    @property
    def named(self) -> list[str]:
        """Every column that the options mention, as typed."""
        return [*(name for names in self.columns.values() for name in names), *self.where]
