"""Joins a streamed response, of OpenAI's or Anthropic's API, into the one that it stands for."""

from typing import Any

from draftd.tools.log_values import expect, objects, optional

Record = dict[str, Any]


def joined_stream(response: Any) -> Any:
    """A stream is a list of chunks, or server-sent events as text. All else is returned as it is.
    Raises ValueError for a stream that failed or is not whole."""
    if isinstance(response, str) and response.lstrip().startswith(("data: {", "event: ")):
        data = (line[5:].strip() for line in response.split("\n") if line.startswith("data:"))
        response = objects([item for item in data if item != "[DONE]"], "the stream")
    match response:
        case [*_, {"error": error}] if error:
            raise ValueError("the response is an error")
        case [{"choices": _}, *_]:
            return _from_openai(objects(response, "the stream"))
        case [{"type": "message_start"}, *_]:
            return _from_anthropic(objects(response, "the stream"))
        case [*_, {"type": "response.completed" | "response.incomplete", "response": whole}]:
            return whole
    return response


def _from_openai(chunks: list[Record]) -> Record:
    choices: dict[str, Record] = {}
    calls: dict[tuple[str, str], Record] = {}
    for chunk in chunks:
        for piece in objects(chunk.get("choices"), "choices"):
            index = str(piece.get("index"))
            choice = choices.setdefault(index, {})
            _append(choice, piece, "text", "token_ids")
            choice |= {key: piece[key] for key in piece if key.endswith(("_reason", "_stop"))}
            if "delta" not in piece:
                continue
            delta, message = (
                optional(piece["delta"], dict, "delta"),
                choice.setdefault("message", {}),
            )
            _append(message, delta, "content", "reasoning", "reasoning_content", "refusal")
            for part in objects(delta.get("tool_calls"), "tool_calls"):
                key = index, str(part.get("index"))
                if key not in calls:
                    calls[key] = {"id": part.get("id"), "function": {}}
                    message.setdefault("tool_calls", []).append(calls[key])
                function = optional(part.get("function"), dict, "function")
                _append(calls[key]["function"], function, "name", "arguments")
    if not all(choice.get("finish_reason") for choice in choices.values()):
        raise ValueError("its stream stops before the answer's end")
    return chunks[0] | {"choices": list(choices.values())}


def _from_anthropic(events: list[Record]) -> Record:
    blocks: list[Record] = []
    for event in events:
        delta = optional(event.get("delta"), dict, "delta")
        if event.get("type") == "content_block_start":
            blocks.append(dict(expect(event.get("content_block"), dict, "content_block")))
        elif event.get("type") == "content_block_delta" and blocks:
            _append(blocks[-1], delta, "text", "thinking", "partial_json")
        elif event.get("type") == "message_delta":
            whole = [block | {"input": block.get("partial_json")} for block in blocks]
            return {"content": whole, "stop_reason": delta.get("stop_reason")}
    raise ValueError("its stream stops before the answer's end")


def _append(whole: Record, piece: Record, *fields: str) -> None:
    for field in fields:
        if piece.get(field):
            kind = list if field == "token_ids" else str
            before: Any = optional(whole.get(field), kind, field)
            whole[field] = before + expect(piece[field], kind, field)
