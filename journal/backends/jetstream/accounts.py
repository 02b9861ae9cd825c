"""Builds nats-server's accounts, logins and permissions from the settings. This module does no I/O.

Permissions alone are not enough. The server does not check reply subjects, so anyone who may use the JetStream API can
make the server send bytes of their choosing, such as a forged approval, to any subject of their account. Each stage
therefore gets its own account, which imports only the subjects that the stage may write. Only the gateway creates
streams and consumers.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from interlock.contracts.names import CONSOLE, principal_token
from interlock.contracts.settings import Settings
from interlock.journal.backends.jetstream import names
from interlock.journal.routing import STAGES

HOME = "INTERLOCK"
WORKERS = ("check", "plan", "execute", "verify", "commit")
GATEWAY, EVERYTHING, ADMIN = "service.gateway", "service.all", "service.admin"
SERVICE_LOGINS = (GATEWAY, EVERYTHING, ADMIN, CONSOLE, *(f"service.{stage}" for stage in WORKERS))

_READS = ("DIRECT.GET.*", "STREAM.MSG.GET.*", "CONSUMER.MSG.NEXT.*.*", f"STREAM.INFO.{names.TIMERS}")
_SHARED_WRITES = ("interlock.blob.*.*", "interlock.timer.at.*.*.*", "interlock.table.workers.*")
_GATEWAY_TABLES = (
    *("live", "runs", "failed", "needy", "owners", "workflows", "revisions"),
    *("schedules", "labels", "labels.*", "lists.*", "snapshots-gateway"),
    *("notices", "tokens"),
)
_POOL_WRITES = ("interlock.table.catalog.*", "interlock.table.throttles.*")
_OWN_WRITES = {
    "plan": ("interlock.table.snapshots-plan.*",),
    "execute": (*_POOL_WRITES, "interlock.table.tries-execute.*"),
    "commit": (*_POOL_WRITES, "interlock.table.tries-commit.*", "interlock.table.keys.*", "interlock.ledger.*.commit"),
    "gateway": (
        *(f"interlock.table.{table}.*" for table in _GATEWAY_TABLES),
        *(f"interlock.table.{table}.*" for table in ("people", "accounts", "sessions", "unsent")),
        "interlock.secret.*",
        "interlock.status.*.*",
        "interlock.tasks.*",
    ),
}
_PROVISIONING = ("INFO", "STREAM.INFO.*", "STREAM.CREATE.*", "CONSUMER.INFO.*.*", "CONSUMER.CREATE.*.*")
# Only `migrate` and `archive` use this login. They write every table, and close a journal by changing its streams.
_ADMIN_RIGHTS = (
    "interlock.table.>",
    "$JS.API.STREAM.UPDATE.*",
    "$JS.API.CONSUMER.NAMES.*",
    "$JS.API.CONSUMER.PAUSE.*.*",
)


def login_for(parts: Collection[str]) -> str:
    """Returns the login with the fewest permissions that can run these parts of the host."""
    stages = {{"parse": "gateway", "attest": "commit"}.get(part, part) for part in parts}
    return f"service.{stages.pop()}" if len(stages) == 1 else EVERYTHING


def _writes(stage: str) -> list[str]:
    """Returns the subjects that a stage may publish to."""
    return [f"interlock.journal.*.*.{stage}.*.*", *_SHARED_WRITES, *_OWN_WRITES.get(stage, ())]


def _service_permissions(stages: Collection[str], *more_writes: str) -> dict[str, Any]:
    """Returns the permissions of a service that runs in the home account and may create streams and consumers."""
    api = (*_READS, *_PROVISIONING, f"STREAM.MSG.DELETE.{names.SECRETS}")
    writes = [*dict.fromkeys(subject for stage in stages for subject in _writes(stage)), *more_writes]
    return {"publish": {"allow": [*writes, *(f"$JS.API.{each}" for each in api), "$JS.ACK.>", "_INBOX.>", "_R_.>"]}}


def _principal_permissions(principal: str) -> dict[str, Any]:
    name = principal_token(principal)
    return {
        "publish": {"allow": [f"interlock.submit.{name}", f"interlock.api.{name}.*"]},
        "subscribe": {"allow": [f"_INBOX.{name}.>", f"interlock.status.{name}.*", f"interlock.tasks.{name}"]},
    }


def _imports(stage: str) -> dict[str, str]:
    """Maps each subject that a stage imports from the home account to its name in the stage's own account."""
    same = [*_writes(stage), f"{names.PROVISION}.{stage}.*", "$JS.ACK.>"]
    return {subject: subject for subject in same} | {
        f"$JS.API.{each}": f"{names.IMPORTED_API}.{each}" for each in _READS
    }


def configuration(settings: Settings, passwords: Mapping[str, str], nkeys: Mapping[str, str] | None = None) -> str:
    """Returns the `accounts` block of nats-server's configuration file. A login in `nkeys` has no password."""

    def user(name: str, permissions: dict[str, Any] | None) -> dict[str, Any]:
        proof = {"nkey": nkeys[name]} if nkeys and name in nkeys else {"user": name, "password": passwords[name]}
        return proof | ({"permissions": permissions} if permissions else {})

    importers: dict[str, list[str]] = {}
    accounts: dict[str, Any] = {}
    for stage in WORKERS:
        imports = _imports(stage)
        for subject in imports:
            importers.setdefault(subject, []).append(f"{HOME}_{stage}")
        others = [
            f"{names.IMPORTED_API}.CONSUMER.MSG.NEXT.*.{other}~_" for other in ("gateway", *STAGES) if other != stage
        ]
        accounts[f"{HOME}_{stage}"] = {
            "users": [user(f"service.{stage}", {"publish": {"deny": others}})],
            "imports": [
                {"service": {"account": HOME, "subject": subject}, "to": local} for subject, local in imports.items()
            ],
        }
    home = {
        "jetstream": "enabled",
        "users": [
            user(GATEWAY, _service_permissions(("gateway", "parse"))),
            user(EVERYTHING, _service_permissions(("gateway", *STAGES), "interlock.table.snapshots-all.*")),
            user(ADMIN, _service_permissions(("gateway", *STAGES), *_ADMIN_RIGHTS)),
            *(user(name, _principal_permissions(name)) for name in (CONSOLE, *settings.principals)),
        ],
        "exports": [
            {
                "service": subject,
                "accounts": allowed,
                "response_type": "stream" if subject.startswith("$JS.API") else "singleton",
            }
            for subject, allowed in importers.items()
        ],
    }
    return f"accounts: {json.dumps({HOME: home, **accounts}, indent=1)}\n"
