"""One SQLite file: shared by commands that get killed, and on a disk that fills."""

import json
import os
import resource
import signal
import subprocess

import pytest

from interlock.services.client import Client
from interlock.services.host.local.children import INTERLOCK
from tests.faults.payment_project import PaymentProject
from tests.support.servers import wait_for


@pytest.fixture
def payments(shell):
    return PaymentProject(shell)


def launch(payments, *arguments, room=None):
    """With `room`, the kernel fails any write that would make a file larger than that."""
    limit = None if room is None else lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    process = subprocess.Popen(
        [*INTERLOCK, *arguments, "--json"],
        cwd=payments.folder,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=limit,
    )
    payments.shell.started.append(process)
    return process


def refusal(process):
    out, err = process.communicate(timeout=50)
    error = json.loads(out)["error"]
    assert (process.returncode, error["code"], "Traceback" in err) == (2, "unavailable", False), (out, err)
    assert "check that its disk has room" in error["message"]
    return error["message"]


async def finish(payments, *orders):
    async with Client(payments.folder) as client:
        assert [(await client.wait(order)).status for order in orders] == ["succeeded"] * len(orders)
        assert [(await client.audit(order)).problems for order in orders] == [()] * len(orders)


async def test_commands_share_a_file_and_finish_the_work_of_one_that_is_killed(payments):
    payments.hold.touch()
    commands = {each.pid: each for each in (launch(payments, *payments.command(order)) for order in "aabc")}
    wait_for(lambda: len(payments.paid()) == 3, "three payments in progress")
    killed = commands.pop(payments.callers()[0])
    killed.kill()
    assert killed.wait() == -signal.SIGKILL
    payments.hold.unlink()
    assert [json.loads(each.communicate()[0])["status"] for each in commands.values()] == ["succeeded"] * 3
    await finish(payments, *"abc")
    assert payments.paid() == ["a", "b", "c"]


async def test_a_disk_with_no_room_refuses_a_submission_and_keeps_what_it_had(payments):
    refusal(launch(payments, *payments.command("a"), room=0))
    payments.shell(*payments.command("a"), "--detach")
    refusal(launch(payments, *payments.command("b"), room=4096))
    await finish(payments, "a")
    assert payments.paid() == ["a"]


@pytest.mark.parametrize("smaller_writes_fit", [False, True])
async def test_a_disk_that_fills_under_a_payment_is_named_and_the_run_goes_on_later(payments, smaller_writes_fit):
    payments.hold.touch()
    command = launch(payments, *payments.command("a", size=3_000_000))
    wait_for(payments.paid, "the payment")
    room = 2_500_000 if smaller_writes_fit else 0
    resource.prlimit(command.pid, resource.RLIMIT_FSIZE, (room, room))
    payments.hold.unlink()
    assert "The run a is stored" in refusal(command)
    await finish(payments, "a")
    assert payments.paid() == ["a"]
