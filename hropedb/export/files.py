"""Writes exports so that a failure leaves earlier files as they were."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

from hropedb.errors import InvalidInputError


def is_stream(path: Path) -> bool:
    """A pipe or a device is written to as it is: never replaced, read back or given a neighbour."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not path.is_file())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    if is_stream(path):
        with path.open("wb") as file:
            yield file
        return
    if not path.parent.is_dir():
        raise InvalidInputError(f"{path}: there is no folder {path.parent}")
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        if error.filename == str(partial):  # a name that the user never gave
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def part_path(path: Path, part: int) -> Path:
    """out.jsonl, out.2.jsonl, out.3.jsonl and so on, for parts from 0."""
    return path.with_name(f"{path.stem}.{part + 1}{path.suffix}") if part else path


def manifest_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.manifest.json")


def write_parts(path: Path, lines: Iterable[tuple[int, bytes]]) -> list[Path]:
    """Writes each line to its numbered part. No part appears until all are written."""
    paths = [path]
    with ExitStack() as files:
        file = files.enter_context(replacing(path))
        for part, group in groupby(lines, key=itemgetter(0)):
            if part and not is_stream(path):
                paths.append(part_path(path, part))
                file = files.enter_context(replacing(paths[-1]))
            file.writelines(line for _, line in group)
    return paths


def write_manifest(path: Path, manifest: Mapping[str, Any]) -> None:
    if not is_stream(path):
        with replacing(manifest_path(path)) as file:
            file.write(json.dumps(manifest, default=str).encode() + b"\n")


def read_snapshots(path: Path) -> dict[str, str]:
    """The snapshot of each stored document, as a manifest records them."""
    try:
        snapshots = dict(json.loads(path.read_bytes())["snapshots"])
        if all(isinstance(snapshot, str) for snapshot in snapshots.values()):
            return snapshots
    except (ValueError, TypeError, KeyError):
        pass
    raise InvalidInputError(f"{path} is no manifest of an export or a run: it lists no snapshots")
