"""Finds, configures and starts a private nats-server that listens on loopback."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream import accounts, logins
from interlock.services.host.local import children
from interlock.services.host.local.children import Child
from interlock.services.project import Project

VARIABLE = "INTERLOCK_NATS_SERVER"
OLDEST = (2, 12)
_START_TIMEOUT_S = 60


def find() -> str:
    """Returns the path of nats-server. Raises `invalid_settings` if it is missing or too old."""
    named = os.environ.get(VARIABLE)
    advice = f"install nats-server 2.12 or newer on PATH, or name it in {VARIABLE}"
    if (binary := shutil.which(named or "nats-server")) is None:
        raise InterlockError("invalid_settings", f"{named or 'nats-server'} was not found; {advice}")
    try:
        printed = subprocess.run([binary, "--version"], capture_output=True, timeout=20, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        printed = b""
    version = re.search(rb"(\d+)\.(\d+)\.\d+", printed)
    if version is None or (int(version[1]), int(version[2])) < OLDEST:
        found = f"is version {version[0].decode()}" if version else "does not give its version"
        raise InterlockError("invalid_settings", f"{binary} {found}; {advice}")
    return binary


def configuration(folder: Path, port: int) -> str:
    """Returns the server's configuration, apart from logins and TLS."""
    return f"""\
host: 127.0.0.1
port: {port or -1}
ports_file_dir: {json.dumps(str(folder), ensure_ascii=False)}
# Room for the largest spec and inputs in one submission.
max_payload: 24MB
jetstream {{
  store_dir: {json.dumps(str(folder), ensure_ascii=False)}
  # By default the server syncs two minutes after it has acknowledged a write.
  sync_interval: always
}}
"""


def access(project: Project) -> str:
    """Returns the part of the server's configuration that sets up logins and TLS. The text contains passwords."""
    nats, text = project.settings.nats, ""
    if nats.logins:
        names = [*accounts.SERVICE_LOGINS, *project.settings.principals]
        nkeys = logins.nkeys(store := project.folder / nats.logins, names)
        passwords = logins.passwords(store, [name for name in names if name not in nkeys])
        text = accounts.configuration(project.settings, passwords, nkeys)
    if tls := nats.server_tls:
        files = {"cert_file": str(project.folder / tls.cert), "key_file": str(project.folder / tls.key)}
        first = {"handshake_first": True} if nats.tls and nats.tls.handshake_first else {}
        text += f"tls: {json.dumps(files | first, ensure_ascii=False)}\n"
    return text


async def start(binary: str, folder: Path, port: int, access: str = "") -> tuple[Child, str]:
    """Starts the server, and returns its process and URL. If `port` is 0, the server picks a free port."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / "server.conf").touch(0o600)
    (folder / "server.conf").write_text(configuration(folder, port) + access, encoding="utf-8")
    for stale in folder.glob("*.ports"):
        stale.unlink()
    with (folder / "server.log").open("wb") as log:
        server = children.spawn([binary, "-c", folder / "server.conf"], stdout=log, stderr=log)
    for _ in range(_START_TIMEOUT_S * 50):
        if server.poll() is not None:
            break
        for written in folder.glob("*.ports"):
            if found := re.search(r'"((?:nats|tls)://[^"]+)"', written.read_text()):
                return server, found[1]
        await asyncio.sleep(0.02)
    await children.stop([server], 5)
    lines = (folder / "server.log").read_text(errors="replace").splitlines() or ["no output"]
    reason = next((line.partition("[FTL] ")[2] for line in lines if "[FTL]" in line), lines[-1])
    raise InterlockError("invalid_settings", f"nats-server did not start: {reason}")
