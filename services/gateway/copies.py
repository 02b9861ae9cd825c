"""A search for copies of secret texts in other texts, whatever their case. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable

# A text shorter than this occurs within words by chance.
_LONG = 4


class Copies:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = {secret.casefold() for secret in secrets}
        # By their beginnings, so that a search costs about the same for ten secrets as for ten thousand.
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for secret in self._secrets:
            self._lengths[secret[:_LONG]].add(len(secret))
        short = "|".join(re.escape(secret) for secret in self._secrets if len(secret) < _LONG) or "(?!)"
        self._short = re.compile(short)
        self._short_word = re.compile(rf"(?<![^\W_])(?:{short})(?![^\W_])")

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def found_in(self, text: str, *, within_words: bool = False) -> bool:
        """A short secret counts only as a word of its own, unless `within_words`."""
        text = text.casefold()
        return bool((self._short if within_words else self._short_word).search(text)) or any(
            text[at : at + length] in self._secrets
            for at in range(len(text) - _LONG + 1)
            for length in self._lengths.get(text[at : at + _LONG], ())
        )
