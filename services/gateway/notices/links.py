"""The console's address, with which a notice's link starts."""

from contextlib import suppress
from pathlib import Path

from interlock.contracts.notices import is_web_url
from interlock.contracts.settings import Settings

_DEFAULT = "http://127.0.0.1:8480"
_FILE = ".interlock/console-url"


def remember_console(settings: Settings, folder: Path, url: str) -> None:
    """Notes where a console listens, for the project's other processes. A read-only folder is left alone."""
    if settings.notify and not settings.console_url:
        with suppress(OSError):
            (folder / _FILE).parent.mkdir(0o700, exist_ok=True)
            (folder / _FILE).write_text(url)


def console_url(settings: Settings, folder: Path) -> str:
    """Returns the address in the settings, or else the one at which a console last listened."""
    if settings.console_url:
        return settings.console_url
    with suppress(OSError, UnicodeError):
        if is_web_url(url := (folder / _FILE).read_text()):
            return url
    return _DEFAULT
