"""Principals' names, and the settings that list them or let a provider name them."""

from itertools import product

import pytest
from pydantic import ValidationError

from interlock.contracts.names import CONSOLE, as_principal, principal_of_token, principal_token
from interlock.contracts.settings import Settings
from interlock.services.host.doctor.policy_checks import policy_warnings

OIDC = {"issuer": "https://login.example.com", "client_id": "c", "secret_env": "S", "roles": {"map": {"g": "finance"}}}


@pytest.mark.parametrize(
    ("written", "principal"),
    [("Dave", "Dave"), ("Dave@Example.COM", "dave@example.com"), ("o'neil+ap@a-b.example", "o'neil+ap@a-b.example")],
)
def test_only_an_address_is_put_in_lower_case(written, principal):
    assert as_principal(written) == principal


@pytest.mark.parametrize(
    "name",
    [
        *("", "a.b", CONSOLE, "service.gateway", "*", ">", "a@*", "a@b.>", "a@b..c", "a@b~c", "a@b@c", "@b", "a@"),
        *(
            "a b@c",
            "a@b\n",
            "../a@b",
            ".a@b",
            "a/b@c",
            "\u212aim@example.com",
            "d\u0430ve@example.com",
            "a@" + "b" * 253,
        ),
    ],
)
def test_a_name_that_could_widen_a_subject_or_pass_for_another_is_refused(name):
    assert as_principal(name) is None


def test_a_principal_is_one_token_that_no_other_has():
    principals = {as_principal("".join(letters)) for letters in product("aB.@~_*> ", repeat=5)} - {None}
    assert {"a.b@a", "a@a.b"} <= principals
    for principal in principals:
        token = principal_token(principal)
        assert (set(token) & set(".*> "), principal_of_token(token)) == (set(), principal)


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ({"principals": {"dave@example.com": {}, "Dave@example.com": {}}}, "are one principal"),
        ({"oidc": OIDC | {"issuer": "http://login.example.com"}}, "not a secure address"),
        ({"oidc": OIDC | {"recheck": "2d"}}, "would lapse"),
        ({"oidc": OIDC | {"roles": {"map": {"g": "finance, legal"}}}}, "is read as one role"),
    ],
)
def test_ambiguous_or_unsafe_settings_are_refused(written, problem):
    with pytest.raises(ValidationError, match=problem):
        Settings.model_validate(written)


@pytest.mark.parametrize(
    "when", ["principal == 'X'", "'X' != key_owner", "principal in ['bot', \"X\"]", "workflow_owner.endsWith('X')"]
)
def test_a_rule_that_names_an_address_in_capitals_is_refused(when):
    def settings(address):
        condition = when.replace("X", address) + " && args.principal == 'Payee@Example.com'"
        return Settings.model_validate({"policy": [{"name": "no", "deny": "*", "when": condition}]})

    assert settings("dave@example.com").policy
    with pytest.raises(ValidationError, match="no principal can match"):
        settings("Dave@example.com")


def test_doctor_does_not_count_the_holders_of_a_role_that_the_provider_grants():
    escalate = {"after": "1d", "role": "finance"}
    rule = {"name": "two", "require_approval": "pay", "approvers": "finance", "count": 2, "escalate": escalate}
    assert len(list(policy_warnings(Settings.model_validate({"policy": [rule]})))) == 2
    assert list(policy_warnings(Settings.model_validate({"policy": [rule], "oidc": OIDC}))) == []
