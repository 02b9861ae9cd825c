"""An OpenAI-compatible endpoint on loopback, whose requests are answered through files.

    python -m ops.bench.prose.endpoint FOLDER --waiting     # lists the requests that have no reply
    python -m ops.bench.prose.endpoint FOLDER --port 8080   # serves; the benchmark starts its own

A request becomes FOLDER/HASH.request.txt, which holds its messages and the reply's schema. The endpoint waits, with no
limit, for FOLDER/HASH.reply.json. A reply stays, and answers the same request again at once. Tokens are estimated as
characters divided by four, so they leave out whatever the model thinks before it answers.
"""

import argparse
import hashlib
import json
import textwrap
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_REQUEST, _REPLY = ".request.txt", ".reply.json"
_CHARACTERS_PER_TOKEN = 4
_LONGEST_LINE = 1500
_POLL_S = 0.1
_POLLS_UNTIL_SETTLED = 50


def reply_file(request: Path) -> Path:
    return request.with_name(request.name.removesuffix(_REQUEST) + _REPLY)


def waiting(folder: Path) -> list[Path]:
    return [each for each in sorted(folder.glob(f"*{_REQUEST}")) if not reply_file(each).exists()]


def _readable(body: dict[str, Any]) -> str:
    parts = []
    for message in body["messages"]:
        content = message["content"]
        text = content if isinstance(content, str) else "\n".join(each["text"] for each in content)
        parts.append(f"===== {message['role']} =====\n{text}")
    if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
        parts.append(f"===== the reply's JSON schema =====\n{json.dumps(schema)}")
    # Some viewers cut long lines off.
    lines = "\n\n".join(parts).split("\n")
    return "".join(f"{textwrap.fill(each, _LONGEST_LINE) if len(each) > _LONGEST_LINE else each}\n" for each in lines)


def _tokens(text: str) -> int:
    return -(-len(text) // _CHARACTERS_PER_TOKEN)


class Endpoint(ThreadingHTTPServer):
    """`usage` counts calls and tokens by the model that a request names. That name is not written to the file."""

    request_queue_size = 256

    def __init__(self, folder: Path, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}/v1"
        self.usage: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.closing, self._lock = threading.Event(), threading.Lock()
        # A request that an earlier run left open is written again if it is still wanted.
        for each in waiting(folder):
            each.unlink()

    def answer(self, body: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the completion, or None if the endpoint closes first."""
        text = _readable(body)
        request = self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}{_REQUEST}"
        with self._lock:
            (unfinished := request.with_suffix(".tmp")).write_text(text, encoding="utf-8")
            unfinished.replace(request)
        if (reply := self._await_reply(reply_file(request))) is None:
            return None
        usage = {"prompt_tokens": _tokens(text), "completion_tokens": _tokens(reply)}
        with self._lock:
            self.usage[body["model"]].update(usage, calls=1)
        choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
        head = {"id": request.stem, "object": "chat.completion", "created": 1, "model": body["model"]}
        return head | {"choices": [choice], "usage": usage | {"total_tokens": sum(usage.values())}}

    def _await_reply(self, file: Path) -> str | None:
        """A reply that is not JSON may be half written, so it is taken only once it has stopped changing."""
        last, polls = "", 0
        while True:
            text = file.read_text(encoding="utf-8-sig", errors="replace") if file.exists() else ""
            with suppress(ValueError):
                json.loads(text)
                return text
            last, polls = text, polls + 1 if text and text == last else 0
            if polls >= _POLLS_UNTIL_SETTLED:
                return text
            if self.closing.wait(_POLL_S):
                return None


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint

    def do_POST(self) -> None:
        try:
            completion = self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except (ValueError, LookupError, TypeError):
            return self.send_error(400, "this is not a chat completion request")
        if completion is None:
            return self.send_error(503, "the endpoint is closing")
        data = json.dumps(completion).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing."""


@contextmanager
def serving(folder: Path, port: int = 0) -> Iterator[Endpoint]:
    with Endpoint(folder, port) as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(_POLL_S,), daemon=True).start()
        try:
            yield endpoint
        finally:
            endpoint.closing.set()
            endpoint.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--waiting", action="store_true", help="list the requests that have no reply, and exit")
    options = parser.parse_args()
    if options.waiting:
        print("".join(f"{each}\n" for each in waiting(options.folder)), end="")
        return
    with serving(options.folder, options.port) as endpoint, suppress(KeyboardInterrupt):
        print(endpoint.url, flush=True)
        endpoint.closing.wait()
    print(json.dumps(endpoint.usage))


if __name__ == "__main__":
    main()
