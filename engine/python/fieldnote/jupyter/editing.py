"""Answers to the requests that a front end makes while the user types. Each takes the request's content."""

from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.tokenutil import token_at_cursor

from .output import Message


def complete(shell: InteractiveShell, code: str, cursor_pos: int | None) -> Message:
    from IPython.core.completer import provisionalcompleter, rectify_completions

    cursor = len(code) if cursor_pos is None else min(cursor_pos, len(code))
    with provisionalcompleter():
        found = list(rectify_completions(code, shell.Completer.completions(code, cursor)))
    details = [
        {"start": c.start, "end": c.end, "text": c.text, "type": c.type, "signature": c.signature} for c in found
    ]
    return {
        "matches": [completion.text for completion in found],
        "cursor_start": found[0].start if found else cursor,
        "cursor_end": found[0].end if found else cursor,
        "metadata": {"_jupyter_types_experimental": details},
    }


def inspect(shell: InteractiveShell, code: str, cursor_pos: int | None, detail_level: int) -> Message:
    name = token_at_cursor(code, len(code) if cursor_pos is None else cursor_pos)
    try:
        bundle = shell.object_inspect_mime(name, detail_level)
    except KeyError:
        return {"found": False, "data": {}, "metadata": {}}
    if not shell.enable_html_pager:
        bundle.pop("text/html", None)
    return {"found": True, "data": bundle, "metadata": {}}


def is_complete(shell: InteractiveShell, code: str) -> Message:
    status, indent = shell.input_transformer_manager.check_complete(code)
    return {"status": status, "indent": " " * indent} if status == "incomplete" else {"status": status}


def history(shell: InteractiveShell, hist_access_type: str, raw: bool, output: bool, **asked: Any) -> Message:
    past: Any = shell.history_manager
    match hist_access_type:
        case "tail":
            count = 10 if asked["n"] is None else asked["n"]
            found = past.get_tail(count, raw, output, include_latest=True)
        case "range":
            found = past.get_range(asked["session"], asked["start"], asked["stop"], raw, output)
        case "search":
            found = past.search(asked["pattern"] or "*", raw, output=output, n=asked["n"], unique=asked["unique"])
        case _:
            raise ValueError(f"hist_access_type must be tail, range or search, not {hist_access_type!r}")
    # IPython calls the present session 0 in a range, and by its number elsewhere.
    return {"history": [(session or past.session_number, *rest) for session, *rest in found]}
