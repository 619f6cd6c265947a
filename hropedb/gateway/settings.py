"""What the operator chose for the gateway. `hropedb serve` has a flag for each."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from hropedb.errors import InvalidInputError
from hropedb.protocol.checks import check_name

OPTIMIZERS = ("tools", "passages", "marks", "history")
DEFAULT_PIN, DEFAULT_PIN_AT = 0, "end"
"""docs/reference/answers.md has the measurements behind these."""


@dataclass(frozen=True, kw_only=True)
class GatewaySettings:
    engines: tuple[str, ...] = ()
    engine_key: str | None = field(default=None, repr=False)
    engine_cache_tokens: int = 1_000_000
    engine_timeout: float = 600.0
    """The seconds for which an engine may send nothing."""
    forward_auth: bool = False
    record: str | None = None
    """The prefix of the documents that hold the recordings."""
    optimize: tuple[str, ...] = ()
    """Some of `OPTIMIZERS`."""
    chunks: str | None = None
    chunks_prefix: str | None = None
    passage_pattern: str | None = None
    pin: int | None = None
    pin_at: str | None = None
    context_tokens: int | None = None
    holdout: float = 0.0

    def check_gateway(self) -> None:
        """Raises `InvalidInputError` for a choice that is wrong, or that would have no effect."""
        if not self.engines:
            for name, usual in vars(GatewaySettings()).items():
                # Those two may be set for every server, with an engine or not.
                if getattr(self, name) != usual and name not in (
                    "engine_key",
                    "engine_cache_tokens",
                ):
                    raise InvalidInputError(f"--{name.replace('_', '-')} needs --engine")
            return
        from hropedb.engines.address import EngineAddress
        from hropedb.engines.connection import key_headers, timeout_of

        for url in self.engines:
            EngineAddress(url)
        key_headers(self.engine_key)
        timeout_of(self.engine_timeout)
        if self.record is not None:
            check_name(self.record.removesuffix("/"), "--record")
        if unknown := [name for name in self.optimize if name not in OPTIMIZERS]:
            known = ", ".join(OPTIMIZERS)
            raise InvalidInputError(f"--optimize takes some of {known}, not {unknown[0]!r}")
        if not 0 <= self.holdout <= 1:
            raise InvalidInputError(f"--holdout is a share from 0 to 1, not {self.holdout}")
        if self.holdout and not self.optimize:
            raise InvalidInputError("--holdout needs --optimize")
        self._check_passage_options()

    def _check_passage_options(self) -> None:
        users: dict[str, tuple[str, ...]] = dict.fromkeys(
            ("chunks", "chunks_prefix", "passage_pattern"), ("passages", "history")
        )
        users |= {"pin": ("passages",), "pin_at": ("passages",), "context_tokens": ("history",)}
        for name, optimizers in users.items():
            if getattr(self, name) is not None and not set(optimizers) & set(self.optimize):
                needed = " or ".join(optimizers)
                raise InvalidInputError(f"--{name.replace('_', '-')} needs --optimize {needed}")
        if self.pin_at and not (DEFAULT_PIN if self.pin is None else self.pin):
            raise InvalidInputError("--pin-at needs a --pin of 1 or more")
        if self.passage_pattern is not None:
            try:
                matches_nothing = re.compile(self.passage_pattern).fullmatch("")
            except (re.error, OverflowError, RecursionError) as error:
                raise InvalidInputError(f"--passage-pattern is no pattern: {error}") from error
            if matches_nothing:
                raise InvalidInputError("--passage-pattern must match a passage, not empty text")
        if self.chunks is not None:
            self.chunk_texts()

    def chunk_texts(self) -> list[str]:
        """Reads `chunks`. Raises `InvalidInputError` unless it is a file that has some text."""
        from hropedb.workload import read_chunks

        if self.chunks is None:
            return []
        if self.chunks == "-" or Path(self.chunks).is_fifo():
            raise InvalidInputError("--chunks must be a file, since every worker reads it")
        if texts := [chunk.text for chunk in read_chunks(self.chunks).values() if chunk.text]:
            return texts
        raise InvalidInputError(f"{self.chunks}: no chunk has a text, so none could be found")
