"""The `interlock` program, run as a user runs it."""

import json
import os
from dataclasses import dataclass

from tests.support import forked


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    def __init__(self, folder):
        self.folder, self.env, self.started = folder, {}, []

    def _options(self, env):
        return {"cwd": self.folder, "env": os.environ | self.env | (env or {}), "text": True}

    def __call__(self, *arguments, status=0, env=None, stdin=""):
        done = forked.run(list(map(str, arguments)), self.folder, self._options(env)["env"], stdin, timeout_s=150)
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return Result(done.returncode, done.stdout, done.stderr)

    def json(self, *arguments, **options):
        return self(*arguments, "--json", **options).json

    def start(self, *arguments, env=None):
        """Starts `serve` or `up`, and returns its process once it is ready. `ready` holds what it printed."""
        process = forked.start([*map(str, arguments), "--json"], self.folder, self._options(env)["env"])
        self.started.append(process)
        process.ready = json.loads(process.stdout.readline())
        assert process.ready["ok"], process.ready
        return process

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
            process.stdout.close()
