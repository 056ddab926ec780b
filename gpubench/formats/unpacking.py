"""The bytes of a file that may be gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

GZIP_SIGNATURE = b"\x1f\x8b"
MAX_UNPACKED_BYTES = 1 << 30
CHUNK_BYTES = 1 << 20


def head(path: Path, size: int) -> bytes:
    content = bytearray()
    for chunk in _chunks(path):
        content += chunk
        if len(content) >= size:
            break
    return bytes(content[:size])


def unpacked(path: Path) -> bytearray:
    """All of it, or as much as there is if a gzip stream was cut short."""
    content = bytearray()
    for chunk in _chunks(path):
        content += chunk
        if len(content) > MAX_UNPACKED_BYTES:
            raise ValueError(
                f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes; split it"
            )
    return content


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_SIGNATURE else file
        try:
            with suppress(EOFError):
                while chunk := source.read1(CHUNK_BYTES):
                    yield chunk
        except zlib.error as error:
            raise ValueError(f"its compressed data is damaged ({error})") from error
