"""Caches a model's replies on disk, so that both arms get the same replies and a stopped benchmark can resume."""

import asyncio
import hashlib
from pathlib import Path

import msgspec

from interlock.contracts.prompts import Prompt, Reply
from interlock.contracts.tools import Context
from interlock.services.adapters.models.adapter import ModelAdapter


class StoredModel:
    """A caching model adapter. The cache key is only the prompt, so each model needs its own folder."""

    def __init__(self, model: ModelAdapter, folder: Path) -> None:
        self.capability = model.capability
        self._model, self._folder = model, folder
        # One call at a time: a server that batches them can change an answer even at temperature 0.
        self._turn = asyncio.Lock()
        folder.mkdir(parents=True, exist_ok=True)

    async def prepare(self) -> None:
        await self._model.prepare()

    async def consult(self, prompt: Prompt, context: Context) -> Reply:
        file = self._folder / f"{hashlib.sha256(msgspec.json.encode(prompt)).hexdigest()}.json"
        async with self._turn:
            if not file.exists():
                partial = file.with_suffix(".partial")
                partial.write_bytes(msgspec.json.encode(await self._model.consult(prompt, context)))
                partial.replace(file)
        return msgspec.json.decode(file.read_bytes(), type=Reply)
