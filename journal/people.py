"""The people who sign in through the OpenID provider, and the look-up of a principal's current roles.

A row holds groups, not roles. Each process maps them by its own settings, so whoever writes a row can grant only the
roles that the operator has mapped. On NATS with logins, only the gateway writes the table.
"""

import msgspec
from msgspec import Struct

from interlock.contracts.names import is_address, principal_of_token, principal_token
from interlock.contracts.settings import Settings
from interlock.journal.store import Journal

TABLE = "people"


class Person(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the provider last said of a person. A principal with a password has a row only once it has been revoked."""

    issuer: str = ""
    subject: str = ""
    """The provider's id of the account that this address belongs to."""
    groups: tuple[str, ...] = ()
    signed_in_at: float = 0
    confirmed_at: float = 0
    """When the provider last stated `groups`."""
    asked_at: float = 0
    """When a console last undertook to ask the provider."""
    sealed_token: str = ""
    """The refresh token with which to ask again, encrypted under a key that only consoles have."""
    revocations: int = 0
    """How often all of the principal's sessions have been ended. A session is valid for one value of this count."""


def decode(row: bytes | None) -> Person:
    return msgspec.json.decode(row, type=Person) if row else Person()


async def find(journal: Journal, name: str) -> Person:
    return decode(await journal.tables.get(TABLE, principal_token(name)))


async def find_all(journal: Journal) -> dict[str, Person]:
    return {principal_of_token(key): decode(row) for key, row in (await journal.tables.scan(TABLE)).items()}


def granted_roles(settings: Settings, person: Person, now: float) -> list[str]:
    """The roles that a person holds through the provider at the time `now`."""
    if (oidc := settings.oidc) is None or person.issuer != oidc.issuer or now >= person.confirmed_at + oidc.lapse:
        return []
    return [role for group in person.groups for role in oidc.roles.map.get(group, ())]


def with_people(settings: Settings, found: dict[str, Person], now: float) -> Settings:
    """Returns the settings, with the roles that the provider grants these people added to their principals."""
    granted = {name: granted_roles(settings, person, now) for name, person in found.items()}
    return settings.with_roles({name: [*settings.roles_of(name), *roles] for name, roles in granted.items() if roles})


async def current(journal: Journal, settings: Settings, *names: str | None) -> Settings:
    """Returns settings in which these principals have the roles that they hold now.

    It reads storage only for an e-mail address, and only if the settings name a provider.
    """
    settings.refresh_principals()
    if settings.oidc is None:
        return settings
    found = {name: await find(journal, name) for name in dict.fromkeys(names) if name and is_address(name)}
    return with_people(settings, found, journal.now())


async def everyone(journal: Journal, settings: Settings) -> Settings:
    """Returns settings that list every principal with the roles that they hold now."""
    settings.refresh_principals()
    return with_people(settings, await find_all(journal), journal.now()) if settings.oidc else settings
