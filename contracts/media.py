"""Recognizes the images and PDFs among a run's values, which hold a file as text."""

import base64
import re
import zlib
from contextlib import suppress

from interlock.contracts.values import MAX_VALUE_BYTES

BINARY_PREFIX = "interlock:base64:"
PDF = "application/pdf"
# This much is 16 MB in base64, which is the most that any value may take.
MAX_BYTES = MAX_VALUE_BYTES * 3 // 4
# Providers charge from a few hundred to a few thousand tokens for each.
TOKENS_PER_IMAGE_OR_PAGE = 3000

_PREFIX = re.compile(rf"{BINARY_PREFIX}|data:[^,]{{0,100}};base64,")
# Each format's first bytes, and the mark that a whole file has.
_FORMATS = {
    PDF: (re.compile(rb"(\xef\xbb\xbf)?\s{0,8}%PDF-"), b"%%EOF"),
    "image/png": (re.compile(rb"\x89PNG\r\n\x1a\n"), b"IEND"),
    "image/jpeg": (re.compile(rb"\xff\xd8\xff"), b"\xff\xd9"),
    "image/gif": (re.compile(rb"GIF8[79]a"), b";"),
    "image/webp": (re.compile(rb"RIFF....WEBP", re.DOTALL), b"VP8"),
}
_STARTS = (BINARY_PREFIX, "data:", "%PDF-", "JVBERi0", "iVBORw0KGg", "/9j/", "_9j_", "R0lGOD", "UklGR")
_PAGE = re.compile(rb"/Type\s{0,8}/Page(?![A-Za-z])")
_OBJECT_STREAM = re.compile(rb"/ObjStm.{0,400}?stream\r?\n", re.DOTALL)
_MAX_STREAM_BYTES, _MAX_STREAMS, _BYTES_PER_PAGE = 2**18, 500, 50_000


def looks_like_file(value: object) -> bool:
    """A quick test, by its first characters, of whether a value holds a file."""
    return isinstance(value, str) and value.startswith(_STARTS)


def content(text: str) -> bytes:
    """Returns the bytes that text stands for: a tool's or a caller's `bytes`, a `data:` URL, or a file's base64."""
    prefix = _PREFIX.match(text)
    if prefix or (looks_like_file(text) and not text.startswith("%")):
        encoded = "".join(text[prefix.end() if prefix else 0 :].split()).rstrip("=")
        with suppress(ValueError):
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True)
    return text.encode()


def media_type(data: bytes) -> str | None:
    """Returns the type that a file's first bytes show, or None if it is not one that models read."""
    return next((name for name, (start, _) in _FORMATS.items() if start.match(data)), None)


def problem(data: bytes) -> str | None:
    """Says why a file cannot be sent to a model, and what to do. It never quotes the file, which may be a secret."""
    if kind := media_type(data):
        return None if _FORMATS[kind][1] in data else f"is an incomplete {kind} file; check that all of it was read"
    if not data:
        return "is empty"
    if re.fullmatch(rb"[a-z]+://\S+|[^\n\0]{1,1000}\.\w{3,4}", data):
        return "is a path or a URL, not a file; pass the file's bytes, or use `interlock run --file NAME=PATH`"
    if _PREFIX.match(data[:200].decode(errors="replace")):
        return "is not valid base64"
    return "is not a PDF, or a PNG, JPEG, GIF or WebP image; convert it, or give text to the model in `with`"


def estimated_tokens(data: bytes) -> int:
    return TOKENS_PER_IMAGE_OR_PAGE * (_pages(data) if media_type(data) == PDF else 1)


def _pages(pdf: bytes) -> int:
    """Counts a PDF's pages, including those in compressed streams. If none can be read, goes by the file's size."""
    pages = len(_PAGE.findall(pdf))
    for _, stream in zip(range(_MAX_STREAMS), _OBJECT_STREAM.finditer(pdf), strict=False):
        with suppress(zlib.error):
            compressed = pdf[stream.end() : stream.end() + _MAX_STREAM_BYTES]
            pages += len(_PAGE.findall(zlib.decompressobj().decompress(compressed, _MAX_STREAM_BYTES)))
    return pages or 1 + len(pdf) // _BYTES_PER_PAGE
