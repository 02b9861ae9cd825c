"""The compose file's services as local processes: its own commands, settings, mounts and NATS configuration.

Only addresses change: every host becomes loopback, and every port a free one.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from functools import cache

from interlock.services.host.local.children import INTERLOCK
from tests.support.servers import ROOT, nats_binary, program, wait_for


@cache
def compose_config(*overrides):
    files = [part for file in ("docker-compose.yml", *overrides) for part in ("-f", file)]
    return json.loads(
        subprocess.check_output([program("docker-compose"), *files, "config", "--format", "json"], cwd=ROOT)
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def fetch(url):
    """Returns the response's body, or None if the status is not 200."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            return response.read().decode()
    except OSError:
        return None


class Composed:
    def __init__(self, folder, model_url, env):
        self.folder, self.env, self.processes, self.probes = folder, env, [], []
        self.services = compose_config()["services"]
        self.ports = {port: free_port() for port in ("4222", "8222", "8742", "8480")}
        self.model_url = model_url

    def local(self, text, ports):
        text = text.replace("http://host.docker.internal:8080/v1", self.model_url)
        text = re.sub(r"//(nats|provider):|0\.0\.0\.0", lambda found: "//127.0.0.1:" if found[1] else "127.0.0.1", text)
        return re.sub(r"(?<![\d.])\d{4}\b", lambda found: ports.get(found[0], found[0]), text)

    def container(self, name, service):
        """Builds a service's file system from what the Dockerfile copies to /project, and from its mounts."""
        root = self.folder / name
        (root / "project").mkdir(parents=True)
        for sources in re.findall(r"^COPY (.*) /project/$", (ROOT / "ops/Dockerfile").read_text(), re.MULTILINE):
            for source in (ROOT / each for each in sources.split()):
                for file in (each for each in (source.iterdir() if source.is_dir() else [source]) if each.is_file()):
                    shutil.copy(file, root / "project")
        settings = root / "project/interlock.yaml"
        settings.write_text(self.local(settings.read_text(), self.ports))
        for mount in service.get("volumes", ()):
            target = root / mount["target"].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if mount["type"] == "bind":
                shutil.copy(mount["source"], target)
                continue
            volume = self.folder / "volumes" / mount["source"]
            volume.mkdir(parents=True, exist_ok=True)
            target.symlink_to((volume / mount.get("volume", {}).get("subpath", "")).resolve(strict=True))
        return root

    def start(self, kind, name=None):
        service, ports = self.services[kind], self.ports | {"9464": free_port()}
        root = self.container(name or kind, service)
        first, *rest = (
            str(root) + each if each.startswith("/") else self.local(each, ports) for each in service["command"]
        )
        command = {"interlock": [*INTERLOCK], "python": [sys.executable]}.get(first) or [nats_binary(), first]
        env = (
            os.environ
            | self.env
            | {key: self.local(value, ports) for key, value in service.get("environment", {}).items()}
        )
        with (self.folder / f"{name or kind}.log").open("w") as log:
            process = subprocess.Popen([*command, *rest], cwd=root / "project", env=env, stdout=log, stderr=log)
        self.processes.append(process)
        check = " ".join(service.get("healthcheck", {}).get("test", ()))
        process.health = self.local(found[0], ports) if (found := re.search(r"http://[^']+", check)) else None
        self.probes += [f"127.0.0.1:{ports['9464']}"] if "9464" in check else []
        return process

    def healthy(self, *processes):
        for process in processes:
            wait_for(lambda process=process: process.poll() is not None or fetch(process.health), process.health, 150)
            assert process.poll() is None, self.logs()

    def logs(self):
        return "".join(file.read_text() for file in sorted(self.folder.glob("*.log")))

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()
