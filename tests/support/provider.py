"""A loopback mock of the model APIs that the harnesses call. Every model says REPLY."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPLY = "MOCK_OK"


class Conversation:
    """A request of any of the three APIs. A tool in a namespace is `namespace.name`."""

    def __init__(self, request):
        body = request["body"]
        self.request, self.model, self.text = request, body["model"], json.dumps(body)
        self.tools = {
            f"{tool['name']}.{inner['name']}"
            if inner
            else tool.get("function", tool).get("name", "")
            for tool in body["tools"]
            for inner in tool.get("tools") or [None]
        }
        items = body.get("input") or body["messages"]
        blocks = [
            b for item in items if isinstance(item.get("content"), list) for b in item["content"]
        ]
        self.results = [
            _text_of(one.get("output", one.get("content")))
            for one in items + blocks
            if one.get("type") in ("function_call_output", "tool_result")
            or one.get("role") == "tool"
        ]


def _text_of(content):
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


class Provider:
    """Serves on a free port for the length of a `with` block.

    url       the base URL, without /v1
    requests  all that was received: dicts of method, path, headers (lower-cased) and body
    models    the reply to /models
    routes    path suffix -> callable(request), tried first. It returns (status, body) or
              (status, body, headers), or None to fall through. A body is bytes, text or JSON
    """

    def __init__(self):
        self.requests = []
        self.routes = {}
        self.models = {
            "object": "list",
            "data": [{"id": name, "object": "model"} for name in ("mock-model", "mock-flash")],
        }

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def follow(self, script):
        """`script` gets each Conversation, and returns a text or a tool's (name, arguments)."""

        def route(request):
            body, path = request["body"], request["path"]
            step = (script(Conversation(request)) if body.get("tools") else None) or REPLY
            text, call = (step, None) if isinstance(step, str) else ("", step)
            if "/responses" not in path:
                return (_messages_reply if "/messages" in path else _chat_reply)(body, text, call)
            item, unique = None, uuid.uuid4().hex
            if call:
                namespace, _, name = call[0].rpartition(".")
                item = {"type": "function_call", "call_id": unique, "name": name}
                item |= {"arguments": json.dumps(call[1]), "namespace": namespace or None}
            return responses_reply(item, text, unique)

        self.routes |= dict.fromkeys(("/responses", "/messages", "/chat/completions"), route)

    def answer(self, request):
        self.requests.append(request)
        path = request["path"].partition("?")[0].rstrip("/")
        for suffix, route in list(self.routes.items()):
            if path.endswith(suffix) and (reply := route(request)) is not None:
                return reply
        if path.endswith("/models"):
            return 200, self.models
        if request["method"] == "POST":
            if path.endswith("/responses"):
                return responses_reply()
            if path.endswith("/messages"):
                return _messages_reply(request["body"])
            if path.endswith("/chat/completions"):
                return _chat_reply(request["body"])
        return 404, {"error": {"message": "the mock has no such route"}}


def responses_reply(item=None, text=REPLY, response_id="resp_1"):
    """An OpenAI Responses stream with one output item, such as a tool call. By default, REPLY."""
    content = [{"type": "output_text", "text": text}]
    item = item or {"type": "message", "role": "assistant", "id": "msg_1", "content": content}
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    return _stream(
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": response_id, "usage": usage}},
    )


def _messages_reply(body, text=REPLY, call=None):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if call:
        block = {
            "type": "tool_use",
            "id": f"toolu_{uuid.uuid4().hex}",
            "name": call[0],
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    end = {"stop_reason": "tool_use" if call else "end_turn"}
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 100, "output_tokens": 7},
    }
    if not body.get("stream"):
        return 200, message
    return _stream(
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": message["usage"]},
        {"type": "message_stop"},
    )


def _chat_reply(body, text=REPLY, call=None):
    said = {"role": "assistant", "content": text}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        called = {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}
        said = {"role": "assistant", "tool_calls": [called]}
    reply = {
        "id": "chatcmpl-1",
        "created": 1,
        "model": body["model"],
        "usage": {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107},
    }
    choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    if not body.get("stream"):
        return 200, reply | {"object": "chat.completion", "choices": [choice | {"message": said}]}
    chunk = reply | {"object": "chat.completion.chunk", "choices": [choice | {"delta": said}]}
    text = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return 200, text, {"Content-Type": "text/event-stream"}


def _stream(*events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return 200, text, {"Content-Type": "text/event-stream"}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The client timed out or exited, which tests provoke.

    def read_body(self):
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length") or 0))
        raw = b""
        while size := int(self.rfile.readline().split(b";")[0], 16):
            raw += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return raw

    def serve(self):
        raw = self.read_body()
        try:
            body = json.loads(raw) if raw else None
        except ValueError:
            body = raw.decode(errors="replace")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = {"method": self.command, "path": self.path, "headers": headers, "body": body}
        self.reply(*self.server.provider.answer(request))

    def reply(self, status, body, headers=None):
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        defaults = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (defaults | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_POST = do_HEAD = serve
