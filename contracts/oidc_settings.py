"""The `oidc` section of the settings: the provider at which people sign in, and the roles that it may grant."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from interlock.contracts.errors import InvalidValue
from interlock.contracts.validation import Model, Names, PositiveSeconds

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def _issuer(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)):
        raise InvalidValue(f"{url!r:.80} is not a secure address", "start it with https://; only loopback may use http")
    return url.removesuffix("/.well-known/openid-configuration")


def _role_names(written: list[str]) -> list[str]:
    for role in written:
        if "," in role:
            raise InvalidValue(f"{role!r} is read as one role", f"write several as [{role}]")
    return [role.strip() for role in written]


class ProviderRoles(Model):
    """Which roles the provider's groups give. A group that is not listed gives none."""

    claim: str = "groups"
    """The claim that lists a person's groups. Dots lead into a nested claim, as in `realm_access.roles`."""
    map: dict[str, Annotated[Names, AfterValidator(_role_names)]] = Field(default_factory=dict)
    """For each group, the role or roles that it gives."""


class Oidc(Model):
    """Signing in to the console through an OpenID Connect provider."""

    issuer: Annotated[str, AfterValidator(_issuer)]
    client_id: str = Field(min_length=1)
    secret_env: str = Field(min_length=1)
    """The environment variable that holds the client's secret. Only the console reads it."""
    roles: ProviderRoles = Field(default_factory=ProviderRoles)
    scopes: Names = Field(default_factory=list)
    """The scopes to ask for besides `openid` and `email`, such as `groups` or `offline_access`."""
    verified_claim: str = "email_verified"
    """The claim in which the provider says that it has verified a person's e-mail address."""
    recheck: PositiveSeconds = 300.0
    """How often the console asks the provider for each person's groups."""
    lapse: PositiveSeconds = 86_400.0
    """How long a person's roles stand while the provider cannot be asked about them."""

    @model_validator(mode="after")
    def _rechecks_in_time(self) -> Self:
        if self.recheck >= self.lapse:
            raise InvalidValue("roles would lapse before they are checked again", "make `lapse` longer than `recheck`")
        return self
