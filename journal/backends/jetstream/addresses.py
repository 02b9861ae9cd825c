"""Splits a journal's address into its servers and its login. This module does no I/O."""

import re
from typing import NamedTuple
from urllib.parse import unquote


class ServerList(NamedTuple):
    """A journal's address, taken apart."""

    servers: list[str]
    """Each server's URL, without a login."""
    login: dict[str, str]
    """nats-py's options for the first login in the address: `user` and `password`, or `token`, or nothing."""


def parse(address: str) -> ServerList:
    """Reads URLs that are separated by commas. A login ends at its URL's last `@`, and its `%XX` escapes are decoded.

    `urlsplit` would end it at a `/`, `?` or `#`, and the rest of the password would be shown as part of a host's name.
    """
    servers: list[str] = []
    login: dict[str, str] = {}
    for url in re.split(r",\s*(?=\w+://)", address.strip()):
        scheme, separator, rest = url.partition("://")
        written, _, hosts = rest.rpartition("@")
        servers += filter(None, (each.strip() for each in f"{scheme}{separator}{hosts}".split(",")))
        if written and not login:
            user, colon, password = map(unquote, written.partition(":"))
            login = {"user": user, "password": password} if colon else {"token": user}
    return ServerList(servers, login)
