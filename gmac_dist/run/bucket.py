"""The objects under one prefix of an S3 bucket."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gmac_dist.errors import RefusedError

_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ADVICE = {
    "NETWORK_CONNECTION": "Check the network, and AWS_ENDPOINT_URL.",
    "ACCESS_DENIED|ACCESS_KEY|SIGNATURE|TOKEN": "Check the AWS credentials, and what they allow.",
}


class BucketError(RefusedError):
    """The server cannot be reached, or has refused a request."""


class MissingObjectError(BucketError):
    """The object has been deleted."""


class Bucket:
    """Objects are named relative to the prefix. Each is written whole, or not at all."""

    def __init__(self, url: Path) -> None:
        parts = url.parts[1:]
        if not parts or not re.fullmatch(r"[\w.-]+", parts[0]) or ".." in parts or "?" in str(url):
            # The URL is not quoted, as it may hold a secret.
            raise RefusedError(
                "An S3 URL has the form s3://bucket/prefix. Credentials and the server go in AWS's "
                "variables, such as AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        self._bucket, self._prefix = parts[0], "/".join(parts)
        self.url = f"s3://{self._prefix}"

    def listing(self) -> dict[str, float]:
        """The time of each object's last write, by the server's clock."""
        from pyarrow.fs import FileSelector

        with self._explained("read"):
            selector = FileSelector(self._prefix, allow_not_found=True, recursive=True)
            found = self._s3.get_file_info(selector)
        if not found:
            self._require_bucket()
        start = len(self._prefix) + 1
        return {entry.path[start:]: entry.mtime_ns / 1e9 for entry in found if entry.is_file}

    def read(self, name: str) -> bytes:
        path = f"{self._prefix}/{name}"
        with self._explained("read"):
            for _ in range(3):
                with self._s3.open_input_file(path) as file:
                    content = file.read()
                # The size is asked for first, and a live run may replace the object in between.
                if self._s3.get_file_info(path).size == len(content):
                    break
        return content

    def write(self, name: str, content: bytes) -> None:
        path = f"{self._prefix}/{name}"
        with self._explained("write"), self._s3.open_output_stream(path, compression=None) as file:
            file.write(content)

    def delete(self, name: str) -> None:
        with self._explained("delete in"), suppress(FileNotFoundError):
            self._s3.delete_file(f"{self._prefix}/{name}")

    def _require_bucket(self) -> None:
        from pyarrow.fs import FileType

        with suppress(OSError):  # The credentials may reach no further than the prefix.
            if self._s3.get_file_info(self._bucket).type == FileType.NotFound:
                raise BucketError(f"Cannot use {self.url}: there is no bucket {self._bucket}.")

    @cached_property
    def _s3(self) -> Any:
        from pyarrow import fs

        endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or None
        region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or None
        return fs.S3FileSystem(
            endpoint_override=endpoint,
            region=region if region or endpoint else fs.resolve_s3_region(self._bucket),
            connect_timeout=3,
            request_timeout=10,  # Of silence, however long a transfer takes.
            allow_delayed_open=True,  # A small file then takes one request, not three.
        )

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            cause = str(error).rstrip(". \n")
            advice = next((f" {a}" for key, a in _ADVICE.items() if re.search(key, cause)), "")
            cause = re.sub(r"^When .*?: (?=AWS Error)", "", cause)
            for secret in filter(None, map(os.getenv, _CREDENTIALS)):  # A server may quote them.
                cause = cause.replace(secret, "***")
            kind = MissingObjectError if isinstance(error, FileNotFoundError) else BucketError
            raise kind(f"Cannot {verb} {self.url}: {cause}.{advice}") from None
