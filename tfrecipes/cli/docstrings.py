"""Renders functions and classes as Markdown, from their source.

The source is parsed, because the signatures that `inspect` prints differ between Python versions.
A member whose description starts with "Internal" serves only a built-in, and is left out.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
_SIGNATURE_WIDTH = 90


class Field(NamedTuple):
    """An annotated attribute of a class. All but its description are source code."""

    name: str
    type: str
    default: str
    description: str


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, or "" if it has no rows."""
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    head = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join([*head, *lines]) if lines else ""


def fields(owner: type) -> Iterator[Field]:
    """Yield a class's own public attributes, described by a comment, a docstring or the class."""
    node, lines = _definition(owner)
    listed = _entries(_sections(ast.get_docstring(node) or "")[1].get("Attributes", ""))
    for statement, following in zip(node.body, [*node.body[1:], None], strict=True):
        if not isinstance(statement, ast.AnnAssign):
            continue
        name, annotation = ast.unparse(statement.target), _source(statement.annotation)
        match following:
            case ast.Expr(value=ast.Constant(value=str(docstring))):
                description = " ".join(docstring.split())
            case _:
                description = listed.get(name) or _comment(statement, lines)
        if _is_public(name, description) and not annotation.startswith("ClassVar"):
            yield Field(name, annotation, _default_source(statement.value), description)


def render(name: str, value: Any, level: int, *, constructor: bool = True) -> Iterator[str]:
    """Yield the Markdown blocks for a function or a class, under a heading of `level`."""
    yield f"{'#' * level} {name}"
    node, _ = _definition(value)
    if isinstance(node, ast.FunctionDef):
        yield from (_signature(name, node), *_docstring(node))
        return
    methods: dict[str, ast.FunctionDef] = {}
    for one in node.body:
        if isinstance(one, ast.FunctionDef):
            methods.setdefault(one.name, one)  # a property, and not its setter
    bases: list[Any] = [base for base in reversed(value.__mro__[1:]) if is_dataclass(base)]
    attributes = [field for owner in (*bases, value) for field in fields(owner)]
    if constructor and "__init__" in methods:
        yield _signature(name, methods["__init__"])
    elif constructor and attributes:
        arguments = [f"{f.name}={f.default}" if f.default else f.name for f in attributes]
        yield _call(name, arguments)
    public = {k: m for k, m in methods.items() if _is_public(k, ast.get_docstring(m) or "")}
    for key, method in public.items():
        if _is_property(method):
            summary = " ".join((ast.get_docstring(method) or "").split())
            attributes.append(Field(key, _source(method.returns), "", summary))
    yield from _docstring(node, attributes)
    if issubclass(value, BaseException):
        yield f"It is a subclass of `{value.__bases__[0].__name__}`."
    for key, method in public.items():
        if not _is_property(method):
            is_static = bool(method.decorator_list)
            yield f"{'#' * (level + 1)} `{name}.{key}`"
            yield _signature(f"{name}.{key}" if is_static else key, method)
            yield from _docstring(method)


def _definition(value: Any) -> tuple[ast.FunctionDef | ast.ClassDef, list[str]]:
    """Return the syntax tree of a function or a class, and the lines of its module."""
    source = inspect.getsource(sys.modules[value.__module__])
    definitions = (
        node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.ClassDef)
    )
    return next(node for node in definitions if node.name == value.__name__), source.splitlines()


def _is_public(name: str, description: str) -> bool:
    return (name == "__call__" or name[0] != "_") and not description.startswith("Internal")


def _is_property(method: ast.FunctionDef) -> bool:
    return any(ast.unparse(one).endswith("property") for one in method.decorator_list)


def _comment(statement: ast.stmt, lines: list[str]) -> str:
    """Return the comment above a statement."""
    above: list[str] = []
    for line in reversed(lines[: statement.lineno - 1]):
        if not line.lstrip().startswith("#"):
            break
        above.insert(0, line.lstrip("# "))
    return " ".join(above)


def _default_source(value: ast.expr | None) -> str:
    text = ast.unparse(value) if value else ""
    return re.sub(r"field\(default_factory=(\w+)\)", r"\1()", text)


def _source(annotation: ast.expr | None) -> str:
    """Return an annotation's source, without the quotes of a forward reference."""
    if isinstance(annotation, ast.Constant):
        return str(annotation.value)
    return ast.unparse(annotation) if annotation else ""


def _signature(name: str, function: ast.FunctionDef) -> str:
    """Return a code block with a function's signature, under this name."""
    text = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args)).replace("=", " = ")
    arguments = re.split(r", (?=\*|/|\w+:)", text)
    return _call(name, arguments, "" if function.name == "__init__" else _source(function.returns))


def _call(name: str, arguments: list[str], result: str = "") -> str:
    """Return a code block with a signature, with an argument on each line if it is long."""
    inside, arrow = ", ".join(arguments), f" -> {result}" if result else ""
    if len(name + inside + arrow) > _SIGNATURE_WIDTH:
        inside = "\n" + "".join(f"    {argument},\n" for argument in arguments)
    return f"```pyi\n{name}({inside}){arrow}\n```"


def _sections(docstring: str) -> tuple[str, dict[str, str]]:
    """Split a docstring into its prose, and the text of each section, such as Args."""
    sections = {title: textwrap.dedent(text) for title, text in _SECTION.findall(docstring)}
    return re.sub(r"\n{3,}", "\n\n", _SECTION.sub("", docstring)).strip(), sections


def _entries(section: str) -> dict[str, str]:
    """Return the `name: text` entries of a section."""
    entries = re.findall(r"^(\S[^:]*): (.*(?:\n    .*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def _docstring(
    node: ast.FunctionDef | ast.ClassDef, attributes: Sequence[Field] = ()
) -> Iterator[str]:
    """Yield a docstring's prose, then its arguments, attributes, result and errors."""
    prose, sections = _sections(ast.get_docstring(node) or "")
    arguments, listed, errors = (
        _entries(sections.get(title, "")) for title in ("Args", "Attributes", "Raises")
    )
    yield prose
    yield table(("Argument", "Meaning"), ((f"`{k}`", v) for k, v in arguments.items()))
    rows = {k: (f"`{k}`", "", v) for k, v in listed.items() if _is_public(k, v)}
    rows |= {f.name: (f"`{f.name}`", f"`{f.type}`", f.description) for f in attributes}
    yield table(("Attribute", "Type", "Meaning"), rows.values())
    if "Returns" in sections:
        yield f"**Returns:** {sections['Returns'].strip()}"
    yield table(("Raises", "When"), ((f"`{k}`", v) for k, v in errors.items()))
