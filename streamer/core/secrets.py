"""A last guard for text that leaves the process, since a library's message may quote a URL."""

import re

_IN_AUTHORITY = re.compile(r"(://[^\s:/@]*:)\S*@")
_IN_OPTIONS = re.compile(r"(?i)([?&;](?:\w*password|pwd|\w*token|\w*secret|api_?key|sig)=)[^\s&;'\"]+")


def without_passwords(text: str) -> str:
    return _IN_OPTIONS.sub(r"\1***", _IN_AUTHORITY.sub(r"\1***@", text))
