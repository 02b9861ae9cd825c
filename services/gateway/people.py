"""Writes the table of people: a sign-on, the provider's later answers, and an operator's revocation."""

import logging
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from interlock.contracts import console_verbs, verbs
from interlock.contracts.durations import instant_text
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.names import is_address, principal_token, require_principal
from interlock.contracts.oidc_settings import Oidc
from interlock.contracts.settings import Settings
from interlock.contracts.values import canonical_digest
from interlock.contracts.views import PersonView
from interlock.journal import people
from interlock.journal.people import Person
from interlock.journal.store import Journal
from interlock.services.gateway import access
from interlock.services.gateway.access import Caller

log = logging.getLogger("interlock")

_ACCOUNTS = "accounts"
_MAX_DUE = 20
# The provider is no longer asked about someone who has not signed in for this long, so their roles lapse.
_RECHECKED_FOR_S = 30 * 86_400


def _account_key(issuer: str, subject: str) -> str:
    return canonical_digest([issuer, subject]).removeprefix("sha256:")


def _signed_out(person: Person) -> Person:
    return replace(person, groups=(), sealed_token="", asked_at=0, revocations=person.revocations + 1)


class People:
    """The handlers of the verbs about people. Every change to a person's row is a compare-and-set."""

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal, self._settings = journal, settings

    def provider_of(self, principal: str) -> Oidc:
        """Returns the provider's settings. Raises `forbidden` unless the provider may speak for this principal."""
        if self._settings.oidc is None or not is_address(principal):
            message = f"{principal} cannot sign in through a provider: that needs an e-mail address as the name"
            raise InterlockError("forbidden", f"{message}, and `oidc` in the gateway's settings")
        return self._settings.oidc

    async def _change(self, name: str, change: Callable[[Person], Person | None]) -> Person | None:
        """Stores and returns what `change` makes of a person's row. If that is None, the row stays as it is."""
        tables, key = self._journal.tables, principal_token(name)
        while True:
            row = await tables.get(people.TABLE, key)
            changed = change(people.decode(row))
            if changed is None or await tables.put_if_unchanged(people.TABLE, key, row, msgspec.json.encode(changed)):
                return changed

    async def sign_on(self, request: console_verbs.SignOn) -> None:
        """Records a sign-in. An address and an account stay paired, so that nobody becomes two principals."""
        name, now = require_principal(request.principal), self._journal.now()
        oidc, settings = self.provider_of(name), await people.current(self._journal, self._settings)
        groups = tuple(group for group in request.groups if oidc.roles.map.get(group))

        def is_anothers(person: Person) -> bool:
            return person.issuer == oidc.issuer and person.subject != request.subject

        def signed_in(person: Person) -> Person | None:
            if is_anothers(person):
                return None
            return Person(
                issuer=oidc.issuer,
                subject=request.subject,
                groups=groups,
                signed_in_at=now,
                confirmed_at=now,
                asked_at=now,
                sealed_token=request.sealed_token or person.sealed_token,
                revocations=person.revocations,
            )

        if not groups and name not in settings.principals:
            await self._change(name, lambda person: _signed_out(person) if person.subject == request.subject else None)
            raise InterlockError("forbidden", f"{name} is in no group that has a role here; ask an operator for access")
        account, taken = _account_key(oidc.issuer, request.subject), f"another account has signed in as {name}"
        if is_anothers(await people.find(self._journal, name)):
            raise _mispaired(taken, name)
        if (first := (await self._journal.tables.put_if_absent(_ACCOUNTS, account, name.encode())).decode()) != name:
            raise _mispaired(f"this account has signed in as {first}, and is now {name}", first)
        if await self._change(name, signed_in) is None:
            raise _mispaired(taken, name)

    async def claim_due(self, request: verbs.Request) -> console_verbs.DueList:
        """Hands each person to one console, since a provider may revoke a refresh token that is used twice."""
        oidc, now = self._settings.oidc, self._journal.now()

        def claimed(person: Person) -> Person | None:
            is_followed = person.sealed_token and now < person.signed_in_at + _RECHECKED_FOR_S
            is_due = oidc and person.issuer == oidc.issuer and now >= person.asked_at + oidc.recheck
            return replace(person, asked_at=now) if is_followed and is_due else None

        waiting = [name for name, person in (await people.find_all(self._journal)).items() if claimed(person)]
        won = {name: await self._change(name, claimed) for name in waiting[:_MAX_DUE]}
        return console_verbs.DueList(
            [console_verbs.Due(name, each.subject, each.sealed_token, now) for name, each in won.items() if each]
        )

    async def rechecked(self, request: console_verbs.Rechecked) -> console_verbs.Text:
        def answered(person: Person) -> Person | None:
            if person.asked_at != request.asked_at:
                return None
            if not request.sealed_token:
                return _signed_out(person)
            person = replace(person, sealed_token=request.sealed_token)
            if request.groups is None:
                return person
            return replace(person, groups=tuple(request.groups), confirmed_at=min(person.asked_at, self._journal.now()))

        await self._change(require_principal(request.principal), answered)
        return console_verbs.Text()

    def _view(self, name: str, person: Person) -> PersonView:
        granted = people.granted_roles(self._settings, person, self._journal.now())
        return PersonView(
            name=name,
            listed_roles=tuple(self._settings.roles_of(name)),
            provider_roles=tuple(dict.fromkeys(granted)),
            confirmed_at=instant_text(person.confirmed_at) if person.confirmed_at else None,
        )

    async def list_all(self, caller: Caller, request: verbs.Request) -> verbs.PeopleList:
        if not (access.is_operator(caller) or access.AUDITOR in caller.roles):
            raise InterlockError("forbidden", f"{caller.name} may not list people; an operator or an auditor may")
        found = {name: person for name, person in (await people.find_all(self._journal)).items() if person.issuer}
        names = sorted({*self._settings.principals, *found})
        return verbs.PeopleList([self._view(name, found.get(name, Person())) for name in names])

    async def revoke(self, caller: Caller, request: verbs.RevokePerson) -> PersonView:
        if not access.is_operator(caller):
            raise InterlockError("forbidden", f"{caller.name} may not revoke people; the role {access.OPERATOR} may")
        name = require_principal(request.name)
        known = {*self._settings.principals, self._settings.default_principal, *await people.find_all(self._journal)}
        if name not in known:
            hint = did_you_mean(name, known) or "`interlock people` lists them"
            raise InterlockError("not_found", f"there is no principal {name}; {hint}")
        if request.forget and (person := await people.find(self._journal, name)).subject:
            await self._journal.tables.delete(_ACCOUNTS, _account_key(person.issuer, person.subject))
        revoked = await self._change(
            name, lambda person: _signed_out(Person(revocations=person.revocations) if request.forget else person)
        )
        log.info("a principal was revoked", extra={"revoked": name, "principal": caller.name})
        return self._view(name, revoked or Person())


def _mispaired(problem: str, name: str) -> InterlockError:
    return InterlockError(
        "forbidden", f"{problem}. If that is right, an operator can run `interlock people forget {name}`"
    )
