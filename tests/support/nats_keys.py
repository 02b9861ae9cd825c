"""Makes nkeys, and the JWTs of an operator, an account and a user, as `nsc` would."""

import base64
import binascii
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_PREFIXES = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
_SEED_PREFIX = 18 << 3
_UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def _encoded(raw):
    return base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().rstrip("=")


def _part(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Nkey:
    def __init__(self, kind="user"):
        self.kind, self._key, prefix = kind, Ed25519PrivateKey.generate(), _PREFIXES[kind]
        self.public = _encoded(bytes([prefix]) + self._key.public_key().public_bytes_raw())
        self.seed = _encoded(bytes([_SEED_PREFIX | prefix >> 5, (prefix & 31) << 3]) + self._key.private_bytes_raw())

    def issue(self, subject, **claims):
        """A JWT about the key `subject`, signed with this one."""
        body = {"iss": self.public, "sub": subject.public, "nats": {"type": subject.kind, "version": 2, **claims}}
        signed = ".".join(_part(json.dumps(each).encode()) for each in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
        return f"{signed}.{_part(self._key.sign(signed.encode()))}"


class Operator:
    """An operator with one account that has JetStream. `jetstream` holds that account's limits."""

    def __init__(self, **jetstream):
        operator, system, self._account = Nkey("operator"), Nkey("account"), Nkey("account")
        limits = _UNLIMITED | {"conn": -1} | (jetstream or {"disk_storage": -1})
        accounts = {
            system.public: operator.issue(system),
            self._account.public: operator.issue(self._account, limits=limits),
        }
        self.configuration = (
            f'operator: "{operator.issue(operator)}"\nsystem_account: {system.public}\n'
            f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}\n"
        )

    def creds(self):
        """The text of a new user's creds file."""
        user = Nkey()
        jwt = self._account.issue(user, **_UNLIMITED)
        return (
            f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
        )
