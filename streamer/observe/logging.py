"""Log records on standard error: JSON lines for machines, short lines for a terminal."""

import logging
import os
import re
import sys
from datetime import UTC, datetime

import orjson

from streamer.core.secrets import without_passwords

ERASE_LINE = "\r\x1b[K"

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Without passwords, and with control characters spelled out, so that a name cannot drive a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], without_passwords(text))


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {
        name: value if isinstance(value, int | float | None) else printable(str(value))
        for name, value in vars(record).items()
        if name not in _STANDARD
    }


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "action": printable(record.getMessage()),
        } | _fields(record)
        if record.exc_info:
            entry["traceback"] = printable(self.formatException(record.exc_info))
        return orjson.dumps(entry, option=orjson.OPT_UTC_Z).decode()


class TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {name}={value}" for name, value in _fields(record).items())
        clock = self.formatTime(record, "%H:%M:%S")
        line = f"{clock} {record.levelname.lower():7} {record.getMessage()}{fields}"
        trace = "\n" + self.formatException(record.exc_info) if record.exc_info else ""
        return ERASE_LINE + printable(line + trace)  # a progress line may be on the screen


def start_logging() -> None:
    """STREAMER_LOG sets the level. Libraries are heard only at debug: we report their errors ourselves."""
    level = logging.getLevelNamesMapping().get(os.environ.get("STREAMER_LOG", "").upper(), logging.INFO)
    handler = logging.StreamHandler()
    handler.setLevel(level)
    handler.setFormatter(TerminalFormatter() if sys.stderr.isatty() else JsonFormatter())
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    ours = logging.getLogger("streamer")
    ours.setLevel(min(level, ours.level or level))
    logging.getLogger("aiokafka").setLevel(logging.WARNING if level == logging.DEBUG else logging.CRITICAL)
