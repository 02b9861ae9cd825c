"""`notify` as people write it, and what `doctor` says of it."""

import pytest
import yaml

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.services.host.doctor.checks import examine
from interlock.services.project import Project
from tests.support.receivers import KEY

HOOK = "webhook: 'https://example.com/SECRET', secret_env: HOOK_SECRET"


def load(folder, text):
    (folder / "interlock.yaml").write_text(text)
    return Project.load(folder).settings


def test_a_bare_on_is_the_key_on_even_after_a_yaml_1_1_library_has_read_it(tmp_path):
    text = f"notify:\n- {{on: [task_opened, run_failed], {HOOK}}}"
    clean = load(tmp_path, text.replace("on:", "'on':")).notify
    assert clean[0].on == ["task_opened", "run_failed"]
    assert load(tmp_path, text).notify == clean
    assert load(tmp_path, yaml.safe_dump(yaml.safe_load(text), sort_keys=False)).notify == clean
    assert Settings.model_validate(yaml.safe_load(text)).notify == clean
    assert load(tmp_path, text.replace("[", "'").replace("]", "'")).notify == clean


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (f"on: [task_open], {HOOK}", "did you mean 'task_opened'"),
        (f"on: [], {HOOK}", "is empty"),
        (HOOK, "on is missing"),
        ("on: run_failed", "one destination"),
        (f"on: run_failed, {HOOK}, apprise_env: CHAT", "one destination"),
        ("on: run_failed, webhook: 'https://example.com/SECRET'", "no signing key"),
        ("on: run_failed, webhook: 'example.com/SECRET', secret_env: K", "not a URL"),
        ("on: run_failed, webhook: 'https://me:SECRET@example.com', secret_env: K", "no login"),
        ("on: run_failed, webhook: 'https://example.com:SECRET', secret_env: K", "not a URL"),
        ("on: run_failed, apprise_env: 'slack://SECRET'", "not the name of an environment variable"),
        ("on: run_failed, webhook_env: URL, secret_env: whsec_SECRET", "not the name of an environment variable"),
        (f"on: run_failed, {HOOK}}}, {{on: task_opened, {HOOK}2", "two keys"),
    ],
)
def test_a_wrong_entry_is_refused_in_words_that_quote_no_secret(tmp_path, entry, said):
    with pytest.raises(InterlockError) as refusal:
        load(tmp_path, f"notify: [{{{entry}}}]")
    [found] = refusal.value.diagnostics
    assert said in (words := f"{found.message} {found.hint}") and "SECRET" not in words.replace("HOOK_SECRET", "")


async def test_doctor_finds_what_would_keep_notices_from_arriving(tmp_path, monkeypatch):
    values = {"KEY": KEY, "WEAK": "SECRET!", "PLAIN": "http://example.com/SECRET", "JUNK": "nothing://SECRET"}
    for name, value in (values | {"TWO": "json://a/SECRET, json://b", "CHAT": "slack://T0/B0/SECRET"}).items():
        monkeypatch.setenv(name, value)
    entries = {
        "webhook: 'https://example.com/SECRET', secret_env: KEY": "sends run_failed",
        "apprise_env: CHAT, role: finance": "sends run_failed",
        "webhook: 'https://example.com/2', secret_env: WEAK": "WEAK must hold whsec_",
        "webhook_env: PLAIN, secret_env: KEY": "unencrypted",
        "webhook_env: JUNK, secret_env: KEY": "JUNK must hold https://",
        "apprise_env: UNSET": "UNSET is not set",
        "apprise_env: WEAK": "no URL that Apprise accepts",
        "apprise_env: TWO": "several URLs",
        "apprise_env: CHAT, role: finanse": "nobody has the role finanse",
    }
    notify = ", ".join(f"{{on: run_failed, {entry}}}" for entry in entries)
    load(tmp_path, f"principals: {{boss: {{roles: [finance]}}}}\nnotify: [{notify}]")
    found = [each async for each in examine(tmp_path) if each.check == "notices"]
    for diagnosis, said in zip(found, [*entries.values(), "only on this machine"], strict=True):
        assert said in diagnosis.message and (diagnosis.status == "ok") == said.startswith("sends")
    assert "SECRET" not in repr(found)
