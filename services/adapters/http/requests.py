"""Builds the URL, headers and body of a tool call's HTTP request. Pure."""

import json
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from interlock.contracts.errors import FieldPath
from interlock.contracts.tool_settings import PLACEHOLDER, HttpSource
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.http import forms

_CONTENT_TYPES = {"json": "application/json", "form": "application/x-www-form-urlencoded"}


class RequestParts(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes | None


def encode_key(key: str) -> str:
    """Returns the key as a provider receives it. It then needs no escaping in a header, even between quotes."""
    return quote(key, safe=":/@=+")


class RequestBuilder:
    """Places the arguments and the key of one HTTP tool.

    Each `{placeholder}` in the URL's path is filled by the argument with the same name. The other arguments go in the
    query for GET and DELETE, and in the body for other methods.
    """

    def __init__(self, source: HttpSource) -> None:
        self._source = source
        self._url = urlsplit(source.url)
        self._in_path = source.path_names
        self._fixed_query_names = source.fixed_query_names
        self._is_form = source.encoding == "form"

    def problems(self, args: Arguments) -> Iterator[tuple[FieldPath, str]]:
        """Yields the path of each argument that cannot be sent as it is, with the reason."""
        for name in self._in_path:
            if type(args.get(name)) not in (str, int):
                yield (name,), "it goes in the URL's path, so it must be text or a whole number"
            elif args[name] in ("", ".", ".."):
                yield (name,), "it goes in the URL's path, so it cannot be empty, '.' or '..'"
        rest = self._outside_path(args)
        for name, value in rest.items():
            if self._is_set_by_url(name, value):
                yield (name,), "the tool's URL already sets it"
            elif self._source.uses_query and not self._is_form and _is_nested(value):
                yield (name,), "it goes in the URL's query, so it must be a scalar or a list of them"
        if self._is_form:
            yield from forms.problems(rest, self._source.form_lists)
        yield from _key_field_problems(rest, self._source.key_path)

    def build(self, args: Arguments, key: str) -> RequestParts:
        """Returns the request for arguments that have no problems."""
        source, key = self._source, encode_key(key)
        path = PLACEHOLDER.sub(lambda match: quote(str(args[match[1]]), safe=""), self._url.path)
        query, body, rest = self._url.query, None, self._outside_path(args)
        headers = {}
        if source.has_key_header:
            headers[source.key_header] = f'"{key}"' if source.key_quoted else key
        if source.key_field:
            rest = _with_field(rest, source.key_path, key)
        if source.uses_query:
            query = "&".join(filter(None, (query, self._url_encoded(rest))))
        else:
            body = self._url_encoded(rest).encode() if self._is_form else msgspec.json.encode(rest)
            if "content-type" not in source.header_names:
                headers["Content-Type"] = _CONTENT_TYPES[source.encoding]
        return RequestParts(self._url._replace(path=path, query=query).geturl(), headers, body)

    def _outside_path(self, args: Arguments) -> Arguments:
        return {name: value for name, value in args.items() if name not in self._in_path}

    def _is_set_by_url(self, name: str, value: Json) -> bool:
        nested = (field for field, _ in self._fields(name, value)) if self._is_form else ()
        return not self._fixed_query_names.isdisjoint((name, *nested))

    def _fields(self, name: str, value: Json) -> Iterator[tuple[str, str]]:
        if self._is_form:
            return forms.fields(name, value, self._source.form_lists)
        items = (item for item in _items(value) if item is not None)
        return ((name, item if isinstance(item, str) else json.dumps(item)) for item in items)

    def _url_encoded(self, args: Arguments) -> str:
        return urlencode([pair for name, value in args.items() for pair in self._fields(name, value)], quote_via=quote)


def _key_field_problems(value: Json, path: list[str]) -> Iterator[tuple[FieldPath, str]]:
    for depth, name in enumerate(path, 1):
        if (value := value.get(name)) is None:
            return
        if depth == len(path):
            yield tuple(path), "it is the tool's key_field, which Interlock sets"
        elif not isinstance(value, dict):
            yield tuple(path[:depth]), "it holds the tool's key_field, so it must be a mapping"
            return


def _with_field(mapping: Arguments, path: list[str], text: str) -> Arguments:
    name, *deeper = path
    return mapping | {name: _with_field(mapping.get(name) or {}, deeper, text) if deeper else text}


def _items(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _is_nested(value: Json) -> bool:
    return any(isinstance(item, dict | list) for item in _items(value))
