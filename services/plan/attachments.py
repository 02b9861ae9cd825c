"""Evaluates an agent's `attach`. A conversation names each file by its digest, and the files travel beside it."""

from interlock.contracts import media
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Agent
from interlock.contracts.prompts import Attachment
from interlock.contracts.values import Json, digest
from interlock.services.plan.context import DecisionContext


def attached(context: DecisionContext, agent: Agent) -> tuple[tuple[Attachment, ...], dict[str, Json]]:
    """Returns the agent's attachments, and their files by digest.

    The model's adapter decides whether it can send a file, so a dry run needs no real ones.
    """
    attachments, files = [], {}
    for entry in agent.attach:
        value = context.render(entry.template, agent.reads)
        named = (
            {f"{entry.name}[{at}]": each for at, each in enumerate(value)}
            if isinstance(value, list)
            else {entry.name: value}
        )
        for name, text in named.items():
            if text is None:
                continue
            if not isinstance(text, str):
                raise InterlockError(
                    "expression_error", f"the attachment {name} is not a file; name the field that holds its bytes"
                )
            data = media.content(text)
            files[key := digest(data)] = text
            attachments.append(
                Attachment(name, key, len(data), media.estimated_tokens(data), media.media_type(data), entry.untrusted)
            )
    if (size := sum(each.size for each in attachments)) > media.MAX_BYTES:
        sizes = f"the attachments take {size / 2**20:.1f} MB, and a step may attach {media.MAX_BYTES // 2**20} MB"
        raise InterlockError("expression_error", f"{sizes}; attach fewer at a time, as in a for_each")
    return tuple(attachments), files
