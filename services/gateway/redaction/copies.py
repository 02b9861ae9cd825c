"""Finds copies of secret strings in other text, ignoring case."""

from collections import defaultdict
from collections.abc import Iterable

# A secret with fewer characters than this is likely to occur inside other words by chance.
_LONG = 4


class Copies:
    """A set of secret strings that text can be searched for."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = {secret.casefold() for secret in secrets}
        # The secrets' lengths are indexed by first character, so a search costs about the same for ten secrets as for
        # 10,000.
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for secret in self._secrets:
            self._lengths[secret[0]].add(len(secret))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def found_in(self, text: str, *, within_words: bool = False) -> bool:
        """Returns whether the text holds a secret.

        A short secret must be a whole word, unless `within_words` is set.
        """
        text = text.casefold()
        return any(
            text[at : at + length] in self._secrets and (within_words or length >= _LONG or _is_word(text, at, length))
            for at, first in enumerate(text)
            for length in self._lengths.get(first, ())
            if at + length <= len(text)
        )


def _is_word(text: str, at: int, length: int) -> bool:
    return not (text[at - 1 : at].isalnum() or text[at + length : at + length + 1].isalnum())
