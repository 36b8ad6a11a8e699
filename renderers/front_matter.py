"""The YAML at the top of a skill, kept as nodes: no alias expands, and each key has a line."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import yaml

from mj.schema.documents import MAX_DEPTH

type Repair = Callable[[str], str]

# The file's line 1 is `---`, and YAML counts from 0.
_FIRST_LINE = 2
_NULL = ("", "~", "null", "Null", "NULL")
_NOT_A_STRING = re.compile(
    r"true|True|TRUE|false|False|FALSE|[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|\d{4}-\d\d-\d\d"
)


@dataclass(frozen=True)
class FrontMatter:
    source: str
    fields: dict[str, yaml.Node] = field(default_factory=dict)
    repeated: frozenset[str] = frozenset()
    # Set if the text is not a YAML mapping.
    bad_line: int | None = None

    def text(self, key: str) -> str | None:
        """Any single value but null, as it is written."""
        node = self.fields.get(key)
        return node.value if isinstance(node, yaml.ScalarNode) and not self.is_null(key) else None

    def string(self, key: str) -> str | None:
        """The same, but for a value that JavaScript reads as a number, a boolean or a date."""
        return None if _NOT_A_STRING.fullmatch(self._unquoted(key) or "") else self.text(key)

    def is_null(self, key: str) -> bool:
        return key not in self.fields or self._unquoted(key) in _NULL

    def is_tagged(self, key: str) -> bool:
        return (self.fields[key].tag or "").startswith("!")

    def table(self, key: str) -> FrontMatter | None:
        node = self.fields.get(key)
        return _from_node(self.source, node) if isinstance(node, yaml.MappingNode) else None

    def line(self, key: str) -> int:
        return self._lines.get(key, 1)

    @cached_property
    def _lines(self) -> dict[str, int]:
        """Where each key is last written. A repair can move nodes, so this reads the text."""
        lines = enumerate(self.source.split("\n"), _FIRST_LINE)
        return {line.partition(":")[0].rstrip(): number for number, line in lines}

    def _unquoted(self, key: str) -> str | None:
        node = self.fields.get(key)
        return node.value if isinstance(node, yaml.ScalarNode) and not node.style else None


@lru_cache(maxsize=4096)
def parse(source: str, repair: Repair | None = None) -> FrontMatter:
    try:
        try:
            node = _compose(source)
        except yaml.YAMLError:
            if not repair:
                raise
            node = _compose(repair(source.replace("\r\n", "\n")))
    except yaml.YAMLError as error:
        return FrontMatter(source, bad_line=_line_at_fault(error.__context__ or error, source))
    if isinstance(node, yaml.MappingNode):
        return _from_node(source, node)
    return FrontMatter(source, bad_line=_FIRST_LINE if node else None)


def quoting(values: str) -> Repair:
    """A repair that quotes each unquoted value which starts with a match of `values`."""
    line = re.compile(rf"""^([^:\n]+:[ \t]++)(?!['"|>])(?={values})(.+)$""", re.MULTILINE)
    return lambda source: line.sub(lambda m: m[1] + "'" + m[2].replace("'", "''") + "'", source)


def _compose(source: str) -> yaml.Node | None:
    # libyaml composes by recursion in C, which deep nesting would crash.
    depth = 0
    for event in yaml.parse(source, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise yaml.YAMLError
    node: yaml.Node | None = yaml.compose(source, yaml.CBaseLoader)
    return node


def _from_node(source: str, node: yaml.MappingNode) -> FrontMatter:
    pairs = [(key.value, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]
    counts = Counter(key for key, _ in pairs)
    return FrontMatter(source, dict(pairs), frozenset(key for key in counts if counts[key] > 1))


def _line_at_fault(error: BaseException, source: str) -> int:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return _FIRST_LINE
    # An open quote or bracket is noticed only at the end, so point at where it starts.
    ran_out = error.problem_mark.line >= source.count("\n")
    return ((ran_out and error.context_mark) or error.problem_mark).line + _FIRST_LINE
