"""Each file in corpus/ holds the codes expected, a faulty spec and any that it calls, and what is printed for it.

RENEW_SNAPSHOTS=1 rewrites what is printed, and never the codes.
"""

import os
from pathlib import Path

import pytest

from tests.services.check.project import check, printed

DIVIDER = "=== printed ===\n"


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("corpus").glob("*.txt")), ids=lambda file: file.stem)
def test_a_faulty_spec_prints_its_snapshot(file):
    text, _, snapshot = file.read_text(encoding="utf-8").partition(DIVIDER)
    result = check(text)
    if os.environ.get("RENEW_SNAPSHOTS"):
        snapshot = printed(result) + "\n"
        file.write_text(text + DIVIDER + snapshot, encoding="utf-8")
    expected = text.partition("\n")[0].removeprefix("# expect:").split()
    assert [f"{each.severity}[{each.code}]" for each in result.diagnostics] == expected
    assert printed(result) + "\n" == snapshot
    assert (result.ir is None) == any(each.startswith("error") for each in expected)
    for each in result.diagnostics:
        assert each.hint
        own = text.partition(f"=== {each.file} ===\n")[2] if each.file else text
        assert each.excerpt == own.split("\n")[each.line - 1]
