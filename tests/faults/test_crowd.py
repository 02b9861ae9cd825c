from ops import crowd


async def test_runs_that_are_submitted_at_once_all_park_and_their_timers_outlive_a_kill(shell, backend):
    crowd.write_project(shell.folder, shell.env.get("INTERLOCK_JOURNAL"))
    times = await crowd.trial(shell.folder, lambda: shell.start("serve", "all"), 30, 5)
    assert times["parked"] > 0
