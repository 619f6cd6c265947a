"""Embedding vectors as they are stored, and how alike they are to a query's."""

from base64 import b64decode, b64encode
from collections.abc import Sequence

from hropedb import InvalidInputError
from hropedb.extras import needs_extra

with needs_extra("langgraph"):
    import numpy as np
    from numpy.typing import NDArray

_STORED = np.dtype("<f4")


def _matrix(vectors: Sequence[Sequence[float]], dims: int | None) -> NDArray[np.float32]:
    wanted = dims or len(vectors[0])
    if wrong := {len(vector) for vector in vectors} - {wanted}:
        raise InvalidInputError(f"`embed` gave {min(wrong)} numbers, and `dims` is {wanted}")
    matrix = np.array(vectors, _STORED)
    if not np.isfinite(matrix).all():
        raise InvalidInputError("`embed` gave a number that is not finite")
    return matrix


def encode(vectors: Sequence[Sequence[float]], dims: int | None) -> list[str]:
    """Each as little-endian float32, in base64."""
    return [b64encode(row.tobytes()).decode() for row in _matrix(vectors, dims)]


class Vectors:
    """Those of one memory: one for each text that was indexed."""

    __slots__ = ("_norms", "_rows")

    def __init__(self, encoded: Sequence[str]) -> None:
        self._rows = np.frombuffer(b"".join(map(b64decode, encoded)), _STORED)
        self._rows = self._rows.reshape(len(encoded), -1)
        self._norms = np.linalg.norm(self._rows.astype(float), axis=1)
        self._norms[self._norms == 0] = 1


class Query:
    """The vector of a search."""

    def __init__(self, vector: Sequence[float], dims: int | None) -> None:
        self._vector = _matrix([vector], dims)[0].astype(float)
        self._norm = float(np.linalg.norm(self._vector)) or 1.0

    def score(self, vectors: Vectors, doc: str) -> float:
        """The highest cosine similarity. `doc` is for an error to name."""
        if (dims := vectors._rows.shape[1]) != len(self._vector):
            raise InvalidInputError(
                f"{doc!r} was embedded in {dims} dimensions and the query in {len(self._vector)}: "
                "put the memory again, with the new model"
            )
        return float(max((vectors._rows.dot(self._vector) / vectors._norms).tolist())) / self._norm
