"""The entry point of the `interlock` program, which registers the commands and turns failures into exit statuses."""

import faulthandler
import gc
import sys
from importlib import import_module
from typing import NoReturn

import typer

from interlock.contracts.errors import InterlockError
from interlock.services.cli.options import with_common_options
from interlock.services.cli.terminal import USAGE, Terminal

# The modules of `commands/`, in the order in which `--help` lists their commands.
_MODULES = (
    "demo_init check test eval compile graph_schema_import run runs schedules tasks console people mcp audit serve"
    " token migrate"
)
_TAKES_VALUE = ("--config", "--as")


def application() -> typer.Typer:
    app = typer.Typer(
        help="Check agent workflows before they run, and apply each of their effects once. Try `interlock demo`.",
        epilog="Exit status: 0 done, 1 rejected or failed, 2 usage or settings, 3 waiting for a person or signal.",
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for module in _MODULES.split():
        for command in import_module(f"interlock.services.cli.commands.{module}").COMMANDS:
            app.command(command.__name__.rstrip("_").replace("_", "-"))(with_common_options(command))
    return app


def _command_first(arguments: list[str]) -> list[str]:
    """Moves any common options from before the command's name to after it, where Typer expects them."""
    at = 0
    while at < len(arguments) and (arguments[at] == "--json" or arguments[at].partition("=")[0] in _TAKES_VALUE):
        at += 2 if arguments[at] in _TAKES_VALUE else 1
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]


def main() -> NoReturn:
    arguments = _command_first(sys.argv[1:]) or ["--help"]
    if arguments == ["--version"]:
        from importlib.metadata import version

        print(f"interlock {version('interlock')}")
        sys.exit(0)
    # A tool that crashes the process is then named, by file and line, on standard error.
    faulthandler.enable(2, all_threads=False)
    # Imports make many objects and no garbage, so collecting among them only slows the start.
    gc.disable()
    app = application()
    gc.freeze()
    gc.enable()
    try:
        status = typer.main.get_command(app).main(arguments, "interlock", standalone_mode=False)
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
        Terminal("--json" in arguments).refuse(InterlockError("invalid_request", f"{message} See `interlock --help`."))
        status = USAGE
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    sys.exit(status)
