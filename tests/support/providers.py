"""A loopback server that speaks the wire formats of OpenAI (both APIs), Azure, Anthropic, Gemini and Bedrock."""

import base64
import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Says:
    text: str = ""
    calls: list = field(default_factory=list)
    truncated: bool = False
    status: int = 200
    headers: dict = field(default_factory=dict)
    tokens: tuple = (100, 20)
    hangs: bool = False
    thinks: str = ""
    """Reasoning, which comes with `signature` in each format that has signatures."""
    cached: tuple = (0, 0)
    """How many of the prompt's tokens were read from the cache, and how many were written to it."""
    error: dict = field(default_factory=dict)


def signature(thought):
    return base64.b64encode(f"signed {thought}".encode()).decode()


def _arguments(args):
    return args if isinstance(args, str) else json.dumps(args)


def _openai(says, model):
    calls = [
        {
            "id": f"c{n}",
            "type": "function",
            "function": {"name": name, "arguments": _arguments(args)},
        }
        for n, (name, args) in enumerate(says.calls)
    ]
    message = {"role": "assistant", "content": says.text or None} | ({"tool_calls": calls} if calls else {})
    finish = "length" if says.truncated else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": says.tokens[0], "completion_tokens": says.tokens[1], "total_tokens": sum(says.tokens)}
    if any(says.cached):
        usage["prompt_tokens_details"] = {"cached_tokens": says.cached[0], "cache_write_tokens": says.cached[1]}
    message |= {"reasoning_content": says.thinks} if says.thinks else {}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {"id": "1", "object": "chat.completion", "created": 1, "model": model, "choices": choices, "usage": usage}


def _responses(says, model):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": says.thinks}]}
    output = [thought | {"encrypted_content": signature(says.thinks)}] if says.thinks else []
    if says.text:
        content = [{"type": "output_text", "text": says.text, "annotations": []}]
        output.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        )
    output += [
        {"type": "function_call", "id": f"fc_{n}", "call_id": f"c{n}", "name": name, "arguments": _arguments(args)}
        for n, (name, args) in enumerate(says.calls)
    ]
    usage = {
        "input_tokens": says.tokens[0],
        "output_tokens": says.tokens[1],
        "total_tokens": sum(says.tokens),
        "input_tokens_details": {"cached_tokens": says.cached[0], "cache_write_tokens": says.cached[1]},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}} if says.truncated else {}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "status": "completed"}
    return head | {"output": output, "usage": usage} | cut


def _gemini(says, model):
    parts = [{"text": says.text}] if says.text else []
    parts += [{"functionCall": {"name": name, "args": args}} for name, args in says.calls]
    if says.thinks:
        parts[-len(says.calls) or -1]["thoughtSignature"] = signature(says.thinks)
        parts.insert(0, {"text": says.thinks, "thought": True})
    usage = {
        "promptTokenCount": says.tokens[0],
        "candidatesTokenCount": says.tokens[1],
        "cachedContentTokenCount": says.cached[0],
    }
    finish = "MAX_TOKENS" if says.truncated else "STOP"
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "usageMetadata": usage,
    }


def _bedrock(says, model):
    thought = {"reasoningContent": {"reasoningText": {"text": says.thinks, "signature": signature(says.thinks)}}}
    content = ([thought] if says.thinks else []) + ([{"text": says.text}] if says.text else [])
    content += [
        {"toolUse": {"toolUseId": f"c{n}", "name": name, "input": args}} for n, (name, args) in enumerate(says.calls)
    ]
    usage = {
        "inputTokens": says.tokens[0] - sum(says.cached),
        "outputTokens": says.tokens[1],
        "totalTokens": sum(says.tokens),
        "cacheReadInputTokens": says.cached[0],
        "cacheWriteInputTokens": says.cached[1],
    }
    finish = "max_tokens" if says.truncated else "tool_use" if says.calls else "end_turn"
    return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": finish, "usage": usage}


def _anthropic(says, model):
    content = (
        [{"type": "thinking", "thinking": says.thinks, "signature": signature(says.thinks)}] if says.thinks else []
    )
    content += [{"type": "text", "text": says.text}] if says.text else []
    content += [
        {"type": "tool_use", "id": f"c{n}", "name": name, "input": args} for n, (name, args) in enumerate(says.calls)
    ]
    finish = "max_tokens" if says.truncated else "tool_use" if says.calls else "end_turn"
    usage = {"input_tokens": says.tokens[0] - sum(says.cached), "output_tokens": says.tokens[1]}
    usage |= {"cache_read_input_tokens": says.cached[0], "cache_creation_input_tokens": says.cached[1]}
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": finish,
        "usage": usage,
    }


class ModelServer(ThreadingHTTPServer):
    """A scripted model server. `script` holds its replies, of which the last repeats. `requests` is its record."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.headers, self.paths = [], [], [], []
        self.released, self.lock = threading.Event(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def says(self, *entries):
        self.script[:] = [
            each if isinstance(each, Says) else Says(each if isinstance(each, str) else json.dumps(each))
            for each in entries
        ]

    def respond(self, request):
        return self.script.pop(0) if len(self.script) > 1 else self.script[0]

    def sent(self, index):
        return json.dumps(self.requests[index], ensure_ascii=False)

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()


# A model for each wire format, with what follows the server's address in its `base_url`.
HOSTED = {
    "chat": ("openai:gpt-4o", None),
    "responses": ("openai:gpt-5.6", None),
    "azure": ("azure:gpt-5", "?api-version=2025-04-01-preview"),
    "azure-responses": ("azure-responses:gpt-5.6", ""),
    "anthropic": ("anthropic:claude-sonnet-5-5", ""),
    "gemini": ("google:gemini-3-flash-preview", ""),
    "bedrock": ("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", ""),
}


def hosted(form, server, monkeypatch):
    """The settings of a hosted model whose requests go to the loopback server, with made-up credentials."""
    name, suffix = HOSTED[form]
    for variable in ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable, "made-up")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for variable in ("AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK", "OPENAI_API_VERSION"):
        monkeypatch.delenv(variable, raising=False)
    return {"name": name, "base_url": None if suffix is None else server.url + suffix}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.headers.append(self.headers)
            server.paths.append(self.path)
            says = server.respond(request)
        if says.hangs:
            server.released.wait(60)
        forms = {"/messages": _anthropic, "/responses": _responses, ":generateContent": _gemini, "/converse": _bedrock}
        form = next((form for mark, form in forms.items() if mark in self.path), _openai)
        error = {"error": {"type": "error", "message": says.text} | says.error, "message": says.text}
        body = form(says, request.get("model")) if says.status == 200 else error
        with suppress(OSError):
            self.send_response(says.status)
            for name, value in ({"Content-Type": "application/json"} | says.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass
