"""What a repeated copy leaves in its target, and what a journal that was left behind says."""

import sqlite3
from contextlib import closing

import pytest

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal.backends.jetstream import names
from interlock.journal.migration import moving
from interlock.services.host.maintenance.places import place
from tests.journal.migration.conftest import no_progress
from tests.journal.migration.test_moving import filled, intercept

ERASED, OLD, NEW = (f"a data key that is {word}".encode() for word in ("erased", "old", "new"))


async def interrupt_after_the_keys(site, old, new, how=moving.migrate):
    """Leaves an unfinished copy that has every data key, and returns the storage of the source."""
    await filled(site, old)
    storage = (await site.journal(old)).storage
    await storage.put_secret("erased", ERASED)
    await storage.put_secret("rotated", OLD)

    def die_at_the_check(label, total):
        if label == "checking the copy":
            raise InterlockError("internal_error", "killed")
        return no_progress(label, total)

    with pytest.raises(InterlockError, match="killed"):
        await site.copy(old, new, lambda source, target, _, dry_run: how(source, target, die_at_the_check, dry_run))
    return storage


def keys_in(files):
    stored = b"".join(file.read_bytes() for file in files if file.is_file())
    return [key for key in (ERASED, OLD, NEW) if key in stored]


@pytest.mark.parametrize("how", [moving.migrate, moving.back_up])
async def test_a_repeat_leaves_no_erased_or_rotated_key_in_a_file(nats, site, how):
    storage = await interrupt_after_the_keys(site, nats.url, "new.db", how)
    assert keys_in(site.folder.glob("new.db*")) == [ERASED, OLD]
    await storage.destroy_secret("erased")
    assert await storage.replace_secret("rotated", OLD, NEW)
    await site.copy(nats.url, "new.db", how)
    assert keys_in(site.folder.glob("new.db*")) == [NEW]


async def test_a_repeat_leaves_no_erased_or_rotated_key_on_nats(nats, site):
    storage = await interrupt_after_the_keys(site, "old.db", nats.url)
    await storage.destroy_secret("erased")
    # Only a source on NATS can be rotated once it is closed. This stands in for a second server.
    with closing(sqlite3.connect(site.at("old.db"))) as file:
        file.execute("DROP TRIGGER closed_rotation")
    assert await storage.replace_secret("rotated", OLD, NEW)
    await site.copy("old.db", nats.url)
    async with place(site.project(nats.url), None) as there:
        pages = (await there.existing())._api.one_by_one(names.SECRETS)
        stored = {message.record.data async for page in pages for message in page}
    assert stored & {ERASED, OLD, NEW} == {NEW}


async def test_a_repeat_that_another_has_overtaken_destroys_no_key_of_a_new_run(site):
    await filled(site)

    async def overtake(name, write, *given):
        if name == "put_secret" and not rivals:
            rivals.append("started")
            await site.copy("old.db", "new.db")
            await (await site.journal("new.db")).storage.put_secret("later", NEW)
        return await write(*given)

    rivals = []
    with pytest.raises(InterlockError, match="another `interlock migrate`"):
        await site.copy("old.db", "new.db", meddle=intercept(overtake))
    assert await (await site.journal("new.db")).storage.get_secret("later") == NEW


async def test_a_journal_that_was_left_says_where_it_went(old, site):
    stale = await site.client(old)
    await site.pay(stale, "bob", "wait")
    storage = (await site.journal(old)).storage
    await site.copy(old, "new.db")
    for write in (
        lambda: stale.signal("bob", "go", 1),
        lambda: storage.put("probe", "a", b"1"),
        lambda: storage.put_if_absent("probe", "b", b"1"),
        lambda: storage.put_if_unchanged("probe", "c", None, b"1"),
    ):
        with pytest.raises(Unavailable, match="moved it to"):
            await write()
    with pytest.raises(InterlockError, match=r"closed journal that was moved to .*new\.db; move .* away first"):
        await site.copy("new.db", old)
