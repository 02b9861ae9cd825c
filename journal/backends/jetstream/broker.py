"""Builds FastStream's broker from nats-py's connection options."""

from typing import Any

from faststream.nats import NatsBroker
from faststream.nats.security import NatsJWT, NatsNKey, NatsSecurity, NatsToken, NatsUserPassword


def broker_with(options: dict[str, Any]) -> NatsBroker:
    """Returns a broker that is not yet connected. FastStream takes the login and TLS options as one object."""
    rest = dict(options)
    tls = {"ssl_context": rest.pop("tls", None), "tls_handshake_first": rest.pop("tls_handshake_first", False)}
    security: NatsSecurity
    if "user" in rest:
        security = NatsUserPassword(rest.pop("user"), rest.pop("password"), **tls)
    elif "token" in rest:
        security = NatsToken(rest.pop("token"), **tls)
    elif "user_jwt_cb" in rest:
        security = NatsJWT(rest.pop("user_jwt_cb"), rest.pop("signature_cb"), **tls)
    elif "nkeys_seed_str" in rest:
        security = NatsNKey.from_seed(rest.pop("nkeys_seed_str"), **tls)
    else:
        security = NatsSecurity(**tls)
    return NatsBroker(**rest, security=security, logger=None, apply_types=False)
