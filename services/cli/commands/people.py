"""The `people` command."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument

from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.views import PersonView
from interlock.services.cli import text
from interlock.services.cli.invocation import Invocation

_ACTIONS = ("revoke", "forget")
_HELP = "revoke (end their sessions, and take the provider's roles), or forget (also unpair their account)."


def people(
    call: Invocation,
    action: Annotated[str | None, Argument(metavar="[ACTION", help=_HELP)] = None,
    name: Annotated[str | None, Argument(metavar="NAME]", help="The principal.")] = None,
) -> None:
    """List principals with their roles, or revoke one's sessions and roles at once."""
    if action is None:
        found = call.ask(lambda client: client.people())
        call.terminal.result({"people": found}, _listing(found) if found else "no principals")
        return
    if action not in _ACTIONS:
        hint = did_you_mean(action, _ACTIONS) or "write revoke or forget, and then the principal's name"
        raise InterlockError("invalid_request", f"there is no action {action!r:.80}; {hint}")
    if name is None:
        raise InterlockError("invalid_request", f"name the principal: interlock people {action} NAME")
    view = call.ask(lambda client: client.revoke_person(name, forget=action == "forget"))
    lines = [f"{view.name} is signed out everywhere, and has no role from the provider until they sign in again"]
    if view.listed_roles:
        lines.append(f"the settings still give them {', '.join(view.listed_roles)}; edit `principals` to change that")
    call.terminal.result(view, "\n".join(lines))


def _listing(found: Sequence[PersonView]) -> str:
    rows = [
        (each.name, ", ".join(each.listed_roles) or "-", ", ".join(each.provider_roles) or "-", each.confirmed_at or "")
        for each in found
    ]
    return "\n".join(text.table([("PRINCIPAL", "LISTED ROLES", "PROVIDER'S ROLES", "CONFIRMED"), *rows]))


COMMANDS = (people,)
