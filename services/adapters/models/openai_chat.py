"""Adapts pydantic-ai's OpenAI chat model to compatible servers that depart from OpenAI's format."""

from openai.types.chat import ChatCompletion
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel


class CompatibleChatModel(OpenAIChatModel):
    """An OpenAI chat model that reads a tool call with null or missing `arguments` as a call with no arguments."""

    def validate_completion(self, response: ChatCompletion) -> LenientChatCompletion:
        for choice in response.choices or ():
            # The SDK does not validate a response, so any part of it may be missing.
            for call in getattr(getattr(choice, "message", None), "tool_calls", None) or ():
                function = getattr(call, "function", None)
                if function is not None and getattr(function, "arguments", "") is None:
                    function.arguments = "{}"
        return super().validate_completion(response)
