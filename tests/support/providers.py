"""A loopback server that speaks OpenAI's and Anthropic's wire formats, from a script."""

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


def _openai(says, model):
    calls = [
        {
            "id": f"c{n}",
            "type": "function",
            "function": {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)},
        }
        for n, (name, args) in enumerate(says.calls)
    ]
    message = {"role": "assistant", "content": says.text or None} | ({"tool_calls": calls} if calls else {})
    finish = "length" if says.truncated else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": says.tokens[0], "completion_tokens": says.tokens[1], "total_tokens": sum(says.tokens)}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {"id": "1", "object": "chat.completion", "created": 1, "model": model, "choices": choices, "usage": usage}


def _anthropic(says, model):
    content = [{"type": "text", "text": says.text}] if says.text else []
    content += [
        {"type": "tool_use", "id": f"c{n}", "name": name, "input": args} for n, (name, args) in enumerate(says.calls)
    ]
    finish = "max_tokens" if says.truncated else "tool_use" if says.calls else "end_turn"
    usage = {"input_tokens": says.tokens[0], "output_tokens": says.tokens[1]}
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
        self.script, self.requests, self.headers = [], [], []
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


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.headers.append(self.headers)
            says = server.respond(request)
        if says.hangs:
            server.released.wait(60)
        form = _anthropic if "/messages" in self.path else _openai
        body = (
            form(says, request["model"]) if says.status == 200 else {"error": {"type": "error", "message": says.text}}
        )
        with suppress(OSError):
            self.send_response(says.status)
            for name, value in ({"Content-Type": "application/json"} | says.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass
