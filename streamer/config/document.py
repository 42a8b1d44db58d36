"""YAML as plain data, with the line of every key.

Every scalar but null stays text, so that `start: 1.10` or `value: no` arrives as typed. The settings say
which ones are numbers.
"""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from streamer.config.references import References

MAX_DEPTH = 32
MAX_VALUES = 100_000  # counted after aliases are expanded

KeyPath = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"The settings are nested more than {MAX_DEPTH} deep, the limit"
_QUOTE_IT = "Put quotes around a value that holds `: ` or starts with one of * & ! % @ ` { ["


class LineError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Document:
    def __init__(self, text: str, references: References) -> None:
        self._references = references
        self._lines: dict[KeyPath, int] = {}
        self._values = 0
        root = _compose(references.set_aside(text))
        self.data = None if root is None else self._plain(root, ())

    def locate(self, path: KeyPath) -> tuple[KeyPath, int]:
        """The steps of `path` that the file has, and the line of the last one."""
        found: KeyPath = ()
        for step in path:
            if (*found, step) in self._lines:
                found = (*found, step)
        return found, self._lines.get(found, 1)

    def _plain(self, node: Node, path: KeyPath) -> Any:
        self._admit(node, len(path))
        if isinstance(node, ScalarNode):
            return None if str(node.tag) == _TAG + "null" else self._text(node)
        if isinstance(node, MappingNode):
            return {
                name: self._child(value, (*path, name), _line(key))
                for name, (key, value) in self._pairs(node, len(path)).items()
            }
        return [self._child(item, (*path, index), _line(item)) for index, item in enumerate(node.value)]

    def _child(self, node: Node, path: KeyPath, line: int) -> Any:
        self._lines[path] = line
        return self._plain(node, path)

    def _admit(self, node: Node, depth: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise LineError(_line(node), f"The file expands to more than {MAX_VALUES:,} values, the limit")
        if depth > MAX_DEPTH:
            raise LineError(_line(node), _TOO_DEEP)
        if str(node.tag).startswith("!"):
            raise LineError(_line(node), f"YAML takes this value for a tag. {_QUOTE_IT}")

    def _pairs(self, node: MappingNode, depth: int) -> dict[str, tuple[Node, Node]]:
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self._admit(key, depth)
            if not isinstance(key, ScalarNode):
                raise LineError(_line(key), f"A key must be a plain name. {_QUOTE_IT}")
            if str(key.tag) == _TAG + "merge":
                for source in _merge_sources(value):
                    merged = self._pairs(source, depth + 1) | merged
            elif (name := self._text(key)) in own:
                raise LineError(
                    _line(key), f"`{name}` is already set on line {_line(own[name][0])}. Remove one"
                )
            else:
                own[name] = (key, value)
        return merged | own

    def _text(self, node: ScalarNode) -> str:
        try:
            return self._references.fill(node.value)
        except ValueError as error:
            raise LineError(_line(node), str(error)) from None


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _merge_sources(node: Node) -> Iterator[MappingNode]:
    for source in [node] if isinstance(node, MappingNode | ScalarNode) else node.value:
        if not isinstance(source, MappingNode):
            raise LineError(_line(node), "`<<` must name a section of keys")
        yield source


def _compose(text: str) -> Node | None:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):  # they quote the file
            root: Node | None = yaml.compose(text)
    except MaxDepthExceededError as error:
        raise LineError(error.problem_mark.line + 1, _TOO_DEEP) from None
    except MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise LineError(line, "The file has a control character. Save it as plain UTF-8 text") from None
    except (YAMLError, AssertionError, ValueError):  # ruamel asserts on an unknown %YAML version
        raise LineError(1, "This is not YAML 1.2") from None
    return root


def _syntax_error(error: MarkedYAMLError, text: str) -> LineError:
    """Without the parser's excerpt, or any word that it quotes: either may be a password."""
    index = error.problem_mark.line
    problem = re.sub(r""" ?(['"])(?!<|.\1|\\t\1).{2,}\1""", "", error.problem or "")
    if error.context_mark and error.context_mark.line != index and "block" not in error.context:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    return LineError(index + 1, f"This is not valid YAML ({problem}). {_way_out(text, index)}")


def _way_out(text: str, index: int) -> str:
    nearby = "".join(text.split("\n")[max(index - 1, 0) : index + 1])
    if "```" in nearby:
        return "Remove the ``` lines"
    if re.search(r"[^\S \r]", nearby):
        return "Replace each tab or no-break space here with plain spaces"
    return f"Check the indentation. {_QUOTE_IT}"
