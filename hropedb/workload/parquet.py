"""The rows of a Parquet file, for which pyarrow is needed."""

from collections.abc import Callable, Iterator
from typing import Any

from hropedb.errors import InvalidInputError
from hropedb.extras import needs_extra
from hropedb.workload.source import Source

_BATCH_ROWS = 4096


def is_parquet(source: Source) -> bool:
    return source.head.startswith(b"PAR1") and b"\0" in source.head


def parquet_rows(
    source: Source, is_needed: Callable[[str], bool]
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """The columns' names, and the rows of those that are needed. NaN is left out, like null."""
    with needs_extra("parquet"):
        import pyarrow
        import pyarrow.parquet

    def unreadable(error: Exception) -> InvalidInputError:
        return InvalidInputError(f"{source.name}: the Parquet file can't be read: {error}")

    def rows() -> Iterator[dict[str, Any]]:
        try:
            for batch in file.iter_batches(_BATCH_ROWS, columns=[*filter(is_needed, names)]):
                for row in batch.to_pylist():
                    yield {name: value for name, value in row.items() if value == value}
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise unreadable(error) from None

    try:
        file = pyarrow.parquet.ParquetFile(source.file)
    except (pyarrow.ArrowException, OSError) as error:
        raise unreadable(error) from None
    names = file.schema_arrow.names
    return names, rows()
