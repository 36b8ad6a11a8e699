"""Has the mock call tools, in the API of whichever harness asks."""

import json
import time
import uuid

from tests.support.provider import _chat_reply, _messages_reply, responses_reply


class Script:
    """Answers each request that offers tools with the next call, and then with the usual reply."""

    def __init__(self, provider, *calls):
        self.calls = list(calls)
        provider.routes |= {
            "/responses": self._answering(_responses),
            "/messages": self._answering(_messages),
            "/chat/completions": self._answering(_chat),
        }

    def _answering(self, form):
        def answer(request):
            if not self.calls or not (tools := request["body"].get("tools")):
                return None
            # A harness may ask before its servers are up. A call that fails makes it ask again.
            is_offered = f'"{self.calls[0][0].rpartition(".")[2]}"' in json.dumps(tools)
            if not is_offered:
                time.sleep(2)
            call = self.calls.pop(0) if is_offered else ("not_yet", {"at": time.time()})
            return form(request["body"], f"call_{uuid.uuid4().hex}", *call)

        return answer


def _responses(body, call_id, name, arguments):
    namespace, _, name = name.rpartition(".")
    call = {"type": "function_call", "call_id": call_id, "name": name}
    call |= {"namespace": namespace} if namespace else {}
    if isinstance(arguments, str):
        return responses_reply(call | {"type": "custom_tool_call", "input": arguments})
    return responses_reply(call | {"arguments": json.dumps(arguments)})


def _messages(body, call_id, name, arguments):
    return _changed(
        _messages_reply(body),
        (
            {"type": "text", "text": ""},
            {"type": "tool_use", "id": call_id, "name": name, "input": {}},
        ),
        (
            {"type": "text_delta", "text": "MOCK_OK"},
            {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
        ),
        ("end_turn", "tool_use"),
    )


def _chat(body, call_id, name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": call_id, "type": "function", "function": function}
    return _changed(
        _chat_reply(body),
        ({"role": "assistant", "content": "MOCK_OK"}, {"role": "assistant", "tool_calls": [call]}),
        ("stop", "tool_calls"),
    )


def _changed(reply, *changes):
    status, text, headers = reply
    for old, new in changes:
        text = text.replace(json.dumps(old), json.dumps(new))
    return status, text, headers
