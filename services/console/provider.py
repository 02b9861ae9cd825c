"""The console's client of the OpenID Connect provider: the code flow with PKCE, and asking about a person again."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError
from msgspec import Struct

from interlock.contracts.console_verbs import Due, Rechecked
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.names import as_principal, is_address
from interlock.contracts.oidc_settings import Oidc
from interlock.services.console.sealing import seal, unseal
from interlock.services.console.sessions import FLOW_S

log = logging.getLogger("interlock")

_TIMEOUT_S, _LEEWAY_S = 10, 60
Claims = Mapping[str, Any]


class Flow(Struct, frozen=True):
    """What one browser's sign-in needs when it comes back from the provider."""

    state: str
    nonce: str
    verifier: str
    redirect_url: str
    to: str


class Identity(NamedTuple):
    """A person whom the provider has vouched for."""

    principal: str
    subject: str
    groups: list[str]
    sealed_token: str
    """The encrypted refresh token, or nothing if the provider gave none."""
    valid_for_s: float
    """How long the provider's word holds, if it cannot be asked again."""


def claim_at(claims: Claims, path: str) -> object:
    """Returns a claim, or None. A name that is not a claim itself is read as a path with dots."""
    if path in claims:
        return claims[path]
    head, dot, rest = path.partition(".")
    return claim_at(inner, rest) if dot and isinstance(inner := claims.get(head), Mapping) else None


def verified_address(claims: Claims, verified_claim: str) -> str:
    """Returns the principal that the claims name. Raises `forbidden` unless that is a verified e-mail address."""
    if (email := claims.get("email")) is None:
        raise InterlockError("forbidden", "the provider gave no e-mail address for this account")
    if not ((principal := as_principal(email)) and is_address(principal)):
        raise InterlockError("forbidden", f"the provider gave {email!r:.80}, which is not an e-mail address in ASCII")
    if (verified := claims.get(verified_claim)) is not True and verified != "true":
        raise InterlockError("forbidden", f"the provider has not verified the address {principal}")
    return principal


class _Refused(InterlockError):
    """The provider refused a request, or its answer was not valid. `reason` is OAuth's code for why."""

    def __init__(self, reason: str | None, description: str | None) -> None:
        super().__init__("forbidden", f"the sign-in at the provider was not accepted ({description or reason!s:.200})")
        self.reason = reason


class Provider:
    """One provider. Its metadata is fetched on first use, so the console starts even while the provider is down."""

    def __init__(self, oidc: Oidc) -> None:
        self.settings, self._secret = oidc, os.environ.get(oidc.secret_env, "").strip()
        if not self._secret:
            raise InterlockError("invalid_settings", f"{oidc.secret_env} must hold the client's secret for `oidc`")
        self._client: Any = OAuth().register(
            "provider",
            client_id=oidc.client_id,
            client_secret=self._secret,
            server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": _TIMEOUT_S},
        )

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (AuthlibBaseError, JoseError) as error:
            raise _Refused(error.error, error.description) from None
        except (httpx2.HTTPError, ValueError, KeyError, RuntimeError) as error:
            message = f"the provider at {self.settings.issuer} gave no usable answer ({type(error).__name__})"
            raise Unavailable(message) from None

    async def _metadata(self) -> Claims:
        metadata: Claims = await self._client.load_server_metadata()
        if str(issuer := metadata.get("issuer")).rstrip("/") != self.settings.issuer.rstrip("/"):
            message = f"the provider calls itself {issuer!r:.200}, but `oidc.issuer` is {self.settings.issuer}"
            raise InterlockError("invalid_settings", message)
        return metadata

    async def begin(self, redirect_url: str, to: str) -> tuple[str, Flow]:
        """Returns the address at which the browser signs in, and what `finish` will need."""
        scope = " ".join(dict.fromkeys(("openid", "email", *self.settings.scopes)))
        with self._asking():
            await self._metadata()
            made = await self._client.create_authorization_url(redirect_url, scope=scope)
        return made["url"], Flow(made["state"], made["nonce"], made["code_verifier"], redirect_url, to)

    def seal_flow(self, flow: Flow) -> str:
        return seal(self._secret, "flow", msgspec.json.encode(flow))

    def unseal_flow(self, sealed: str) -> Flow | None:
        data = unseal(self._secret, "flow", sealed, FLOW_S)
        return msgspec.json.decode(data, type=Flow) if data else None

    async def finish(self, flow: Flow, code: str) -> Identity:
        """Exchanges the code, and checks the ID token's signature, issuer, audience, nonce and expiry."""
        with self._asking():
            await self._metadata()
            token = await self._client.fetch_access_token(flow.redirect_url, code=code, code_verifier=flow.verifier)
            if (claims := await self._client.parse_id_token(token, flow.nonce, leeway=_LEEWAY_S)) is None:
                raise _Refused(None, "it gave no ID token")
            named = claims if "email" in claims else await self._user_info(token, claims["sub"])
            principal = verified_address(named, self.settings.verified_claim)
            groups = await self._groups(token, claims, claims["sub"])
        sealed = self._sealed(principal, token["refresh_token"]) if token.get("refresh_token") else ""
        return Identity(principal, str(claims["sub"]), groups, sealed, max(claims["exp"] - time.time(), _LEEWAY_S))

    async def recheck(self, due: Due) -> Rechecked:
        """Asks for a person's groups with their refresh token. A failure is logged, and leaves the groups unstated."""
        sealed, groups = due.sealed_token, None
        try:
            if (refresh_token := unseal(self._secret, due.principal, sealed)) is None:
                raise _Refused("invalid_grant", "the client's secret has changed")
            with self._asking():
                await self._metadata()
                token = await self._client.fetch_access_token(
                    grant_type="refresh_token", refresh_token=refresh_token.decode()
                )
                sealed = self._sealed(due.principal, token.get("refresh_token") or refresh_token.decode())
                claims = await self._client.parse_id_token(token, None, leeway=_LEEWAY_S) or {}
                groups = await self._groups(token, claims, due.subject)
        except InterlockError as error:
            log.warning("a person's roles were not confirmed: %s", error.message, extra={"principal": due.principal})
            if isinstance(error, _Refused) and error.reason == "invalid_grant":
                sealed = ""
        return Rechecked(due.principal, due.asked_at, sealed, groups)

    def _sealed(self, principal: str, refresh_token: str) -> str:
        return seal(self._secret, principal, refresh_token.encode())

    async def _user_info(self, token: Claims, subject: str) -> Claims:
        if "userinfo_endpoint" not in await self._metadata():
            return {}
        claims: Claims = await self._client.userinfo(token={**token, "userinfo": {"sub": subject}})
        return claims

    async def _groups(self, token: Claims, claims: Claims, subject: str) -> list[str]:
        """Returns the mapped groups in the ID token's claims, or in the user's info if the token lacks that claim."""
        if claims and claims["sub"] != subject:
            raise _Refused(None, "it answered about another account")
        roles = self.settings.roles
        if (found := claim_at(claims, roles.claim)) is None and roles.map:
            found = claim_at(await self._user_info(token, subject), roles.claim)
        listed = found if isinstance(found, list) else [found]
        return [group for group in roles.map if group in listed]
