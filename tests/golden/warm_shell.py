"""A shell whose commands share one Python process, for tests that run too many to import the package for each."""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from interlock.services.host.local.children import INTERLOCK
from tests.support.commands import Result, Shell


class WarmShell(Shell):
    """The process takes `env` as it is at the first command."""

    process = None

    def __call__(self, *arguments, status=0):
        if self.process is None:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, self.folder],
                cwd=Path(__file__).parents[2],
                env=os.environ | self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            self.started.append(self.process)
        print(json.dumps(list(map(str, arguments))), file=self.process.stdin, flush=True)
        result = Result(*json.loads(self.process.stdout.readline()))
        assert status in (None, result.status), f"{arguments}: exit {result.status}\n{result.out}\n{result.err}"
        return result

    def close(self):
        if self.process:
            self.process.stdin.close()
        super().close()


def _run(arguments):
    sys.argv, status = ["interlock", *arguments], 0
    own_error = os.dup(2)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        os.dup2(out.fileno(), 1)
        os.dup2(err.fileno(), 2)
        try:
            runpy.run_module(INTERLOCK[-1], run_name="__main__")
        except SystemExit as exit:
            status = exit.code or 0
        finally:
            sys.stdout.flush()
            os.dup2(own_error, 2)
            os.close(own_error)
        out.seek(0)
        err.seek(0)
        return status, out.read(), err.read()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with os.fdopen(os.dup(1), "w") as answers:
        for line in sys.stdin:
            print(json.dumps(_run(json.loads(line))), file=answers, flush=True)
