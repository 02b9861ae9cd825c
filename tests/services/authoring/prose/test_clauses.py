"""Splitting a text into clauses, citing them, and reading their quantities."""

import re
import unicodedata
from decimal import Decimal

import pytest

from interlock.services.authoring.prose import clauses, prompts
from interlock.services.authoring.prose.citations import Citations
from interlock.services.authoring.prose.quantities import outcomes, quantities

SKILL = """---
name: rotate-key
description: >
  Rotates a key.
---
# Rotate a key

## Steps
1. Make a new key:

   ```sh
   # never reuse one
   keys create --bits 4096
   keys publish
   ```
2. If the checks fail:
   1. Revoke it
   2. Tell the owner

| Age | Action |
|---|---|
| over 90 days | revoke |

Log what you did.

## Notify security
"""
RELEASED_IDS = {
    "c57bb7": ["keys create --bits 4096", "keys publish"],
    "cfb6d7": ["If the checks fail:"],
    "c88461": ["| over 90 days | revoke |"],
    "ca28f6": ["Log what you did."],
}


def by_text(text):
    return {each.text: each for each in clauses.split(text)}


def test_every_line_with_a_word_is_in_a_clause_and_is_shown_to_the_model():
    found = clauses.split(SKILL)
    worded = {n for n, line in enumerate(SKILL.splitlines(), 1) if re.search(r"\w", line) and "```" not in line}
    assert {n for each in found for n in range(each.line, each.last_line + 1)} == worded
    shown = prompts.procedure(found, {})
    assert all(f"[{each.id}] " in shown and each.text in shown for each in found)
    assert "]    1. Revoke it\n" in shown


def test_front_matter_code_lists_and_tables_keep_their_structure():
    found, listed = by_text(SKILL), clauses.split(SKILL)
    assert {text: (each.kind, each.normative) for text, each in found.items() if each.kind != "text"} == {
        "name: rotate-key": ("front_matter", False),
        "description: > Rotates a key.": ("front_matter", False),
        "Rotate a key": ("heading", False),
        "Steps": ("heading", False),
        "# never reuse one": ("code", False),
        "keys create --bits 4096": ("code", True),
        "keys publish": ("code", True),
        "| Age | Action |": ("table_header", False),
        "| over 90 days | revoke |": ("table_row", True),
        "Notify security": ("heading", True),
    }
    introduced = {each.text: listed[each.lead_in].text for each in listed if each.lead_in is not None}
    assert (introduced["Tell the owner"], introduced["keys publish"]) == ("If the checks fail:", "Make a new key:")
    assert introduced["| over 90 days | revoke |"] == "| Age | Action |"
    assert [found[text].section for text in ("keys publish", "Tell the owner", "Log what you did.")] == ["1", "2.2", ""]


def test_a_short_numbered_line_is_an_instruction_unless_it_has_parts_or_is_a_name():
    text = "5.4 Lock it down\n5.4.1 Suspend the account\n5.4.2 Notify Billing\n5.5 Final Review\nClose the case.\n"
    assert [(each.section, each.normative) for each in clauses.split(text)] == [
        ("5.4", False),
        ("5.4.1", True),
        ("5.4.2", True),
        ("5.5", False),
        ("5.5", True),
    ]


def test_only_a_heading_that_names_background_makes_background():
    text = "# Scope\nAll desks.\n\n# Check the scope\nRead it.\n\n# Preferences\nSave them.\n"
    assert [each.text for each in clauses.split(text) if each.normative] == ["Read it.", "Save them."]


@pytest.mark.parametrize("saved", [lambda text: text.replace("\n", "\r\n"), lambda text: text.replace("\n", " \n")])
def test_ids_survive_other_line_endings_and_edits_elsewhere(saved):
    edited = saved(SKILL.replace("Log what", "Greet them. Log what"))
    assert {each.id for each in clauses.split(SKILL)} < {each.id for each in clauses.split(edited)}


def test_the_released_ids_still_name_their_words():
    cite = Citations(clauses.split(f"{SKILL}\n# Log what you did\n"))
    named = {name: [each.text for each in cite(name)] for name in RELEASED_IDS}
    assert named == RELEASED_IDS


def test_the_forms_of_a_citation():
    found, cite = by_text(SKILL), Citations(clauses.split(SKILL))
    revoke, tell = found["Revoke it"], found["Tell the owner"]
    assert list(cite("2.1 to 2.2")) == list(cite(f"{revoke.id} to {tell.id}")) == list(cite(f"{revoke.id}, 2.2"))
    assert (list(cite("tell the owner")), cite("2, 9"), cite(f"{tell.id} to {revoke.id}")) == ([tell], None, None)
    assert (tell in cite("Steps"), found["Notify security"] in cite("Steps")) == (True, False)
    assert (cite("2, 2.2")[tell], cite("2, 2.2")[revoke]) == (1, 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">50%, 30-50%, <30%", [(">", "0.5"), (None, "0.3"), (None, "0.5"), ("<", "0.3")]),
        ("older than fourteen days", [(">", "336")]),
        ("at least twenty-five or one hundred and ten", [(">=", "25"), (None, "110")]),
        ("no more than $1,500.50, or 2k", [("<=", "150050"), (None, "2000")]),
        ("5 days or more, within half an hour", [(">=", "120"), ("<=", "30")]),
        ("retry twice; once it passes, stop", [(None, "2")]),
        ("under 2 GB at 640x480", [("<", "2048"), (None, "640"), (None, "480")]),
        (
            "over € 1 500,00, under €2.000,50, $3,000 or $4, 500",
            [(">", "1500"), ("<", "2000.5"), (None, "3000"), (None, "4"), (None, "500")],
        ),
        ("never pay twice, and do not ask more than twice", [(">", "2")]),
        ("see section 4.2, UTF-8, v1.2.3 and https://example.com/7", []),
    ],
)
def test_ranges_units_and_number_words(text, expected):
    found = quantities(text)
    assert [each.operator for each in found] == [operator for operator, _ in expected]
    assert all(Decimal(value) in each.values for each, (_, value) in zip(found, expected, strict=True))


def test_a_command_in_backticks_is_no_outcome():
    assert outcomes('Run `git commit -m "fix"`, then say "done" or `FAILED`.') == ["done", "FAILED"]


def test_a_word_processors_items_are_clauses_of_their_own_and_keep_their_released_id():
    items = ["Pay the claim by bank transfer, on the same day if at all possible", "Say so", "File it", "Close it"]
    text = "Then:\n" + "".join(
        f"{mark}\t{item}\n" for mark, item in zip(["•", "\uf0b7", "o", "b)"], items, strict=True)
    )
    _, *found = every = clauses.split(text)
    assert [(each.text, each.lead_in) for each in found] == [
        (each, 0) for each in (*items[:2], "o File it", "b) Close it")
    ]
    assert list(Citations(every)(clauses.id_of(text.partition(":")[2]))) == found


def test_decomposed_accents_and_non_breaking_spaces_change_nothing():
    text = "# Café rules\n\n1. Say “périmé”.\n\n<!-- draft -->\n</details>\n"
    found = clauses.split(text)
    assert clauses.split(unicodedata.normalize("NFD", text).replace(" ", "\N{NO-BREAK SPACE}")) == found
    assert [each.normative for each in found] == [False, True, False, False]
    assert list(Citations(found)(clauses.id_of("Say pe rime"))) == [found[1]]
