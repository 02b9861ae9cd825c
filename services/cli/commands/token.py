"""The `token` command."""

from typing import Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli import text
from interlock.services.cli.invocation import Invocation


def token(
    call: Invocation,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The principal that the token acts as.")] = None,
    expires: Annotated[str | None, Option(metavar="TIME", help="How long a new token lasts, such as 90d.")] = None,
    revoke: Annotated[bool, Option("--revoke", help="Revoke all of the principal's tokens.")] = False,
    id: Annotated[str | None, Option("--id", metavar="ID", help="With --revoke, only this token.")] = None,
) -> None:
    """Issue or revoke a token for the HTTP API. With no name, list the tokens."""
    if name is None:
        if revoke or expires is not None or id is not None:
            raise InterlockError("invalid_request", "name the principal: interlock token NAME")
        found = call.ask(lambda client: client.tokens())
        rows = [(each.id, each.name, each.issued_by, each.issued_at, each.expires_at or "never") for each in found]
        listing = "\n".join(text.table([("ID", "PRINCIPAL", "ISSUED BY", "ISSUED", "EXPIRES"), *rows]))
        call.terminal.result({"tokens": found}, listing if found else "no tokens")
        return
    change = call.ask(lambda client: client.token(name, expires=expires, revoke=revoke, id=id))
    revoked = ", ".join(change.revoked) or "nothing, as it has no token"
    call.terminal.result(change, change.token or f"revoked for {change.name}: {revoked}")
    if change.token and not call.terminal.as_json:
        call.terminal.note(f"This token acts as {change.name}, and cannot be shown again. Its id is {change.id}.")


COMMANDS = (token,)
