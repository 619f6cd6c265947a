"""A prefix in an S3 bucket, with hropedb's errors.

The client is boto3's, since obstore's hangs in a child of `fork()`.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from hropedb.errors import InvalidInputError, UnavailableError
from hropedb.extras import needs_extra

_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:/[\w!*'().=-]+)*)/?", re.ASCII)
_MAX_URL_LENGTH = 900  # a key has up to 1,024 bytes
_ATTEMPTS, _CONNECTIONS = 3, 32


def check_url(url: str) -> str:
    """The error leaves the URL out, since a wrong one may hold a key."""
    if not _URL.fullmatch(url) or len(url) > _MAX_URL_LENGTH or {".", ".."} & set(url.split("/")):
        raise InvalidInputError(
            f"the place for objects must be s3://BUCKET/PREFIX, of at most {_MAX_URL_LENGTH} "
            "letters, digits and the like. Keys and the endpoint go in the AWS_* variables"
        )
    return url.removesuffix("/")


class Bucket:
    """Thread-safe. A child of fork() needs its own."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        with needs_extra("s3"):
            import boto3
            from botocore import config, exceptions

        self.url = url
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        self._errors = exceptions.BotoCoreError, exceptions.ClientError, ValueError
        settings = config.Config(
            connect_timeout=min(timeout_seconds / _ATTEMPTS, 5),
            read_timeout=timeout_seconds / _ATTEMPTS,
            retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
            max_pool_connections=_CONNECTIONS,
            # Each pack has a checksum of its own, and not all of S3's kin take these.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._client = self._try(lambda: boto3.Session().client("s3", config=settings))

    def _try(self, call: Callable[[], Any], *harmless_codes: str) -> Any:
        try:
            return call()
        except self._errors as error:
            refusal = (getattr(error, "response", None) or {}).get("Error", {})
            if refusal.get("Code") in harmless_codes:
                return None
            reason = f"{refusal['Code']}: {refusal.get('Message')}" if refusal else error
            raise UnavailableError(f"the bucket at {self.url}: {reason}") from None

    def get(self, name: str, span: range | None = None) -> bytes | None:
        """None if there is no such object, or it ends before the span."""
        part = {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
        where = {"Bucket": self._name, "Key": self._prefix + name, **part}
        found: bytes | None = self._try(
            lambda: self._client.get_object(**where)["Body"].read(), "NoSuchKey", "InvalidRange"
        )
        return found

    def put(self, name: str, content: bytes, only_if_new: bool = False) -> bool:
        """Whether it was written."""
        condition = {"IfNoneMatch": "*"} if only_if_new else {}
        where = {"Bucket": self._name, "Key": self._prefix + name, **condition}
        return bool(
            self._try(lambda: self._client.put_object(Body=content, **where), "PreconditionFailed")
        )

    def delete(self, name: str) -> None:
        self._try(lambda: self._client.delete_object(Bucket=self._name, Key=self._prefix + name))

    def pages(self, folder: str) -> Iterator[dict[str, int]]:
        """The size of each object whose name begins with `folder`, by the rest of its name."""
        start = self._prefix + folder
        listing = self._client.get_paginator("list_objects_v2")
        pages = iter(listing.paginate(Bucket=self._name, Prefix=start))
        while page := self._try(lambda: next(pages, None)):
            yield {each["Key"][len(start) :]: each["Size"] for each in page.get("Contents", ())}
