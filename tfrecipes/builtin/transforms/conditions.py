"""Parses the condition of `select.where`, and tests samples against it.

    condition  = all {"or" all}
    all        = factor {"and" factor}
    factor     = "not" factor | "(" condition ")" | comparison
    comparison = operand (OPERATOR operand {OPERATOR operand} | ["not"] "in" "[" operands "]")

Python's parser does not serve, since keys such as `image/class/label` are not its names.
"""

import operator
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import did_you_mean, to_text
from tfrecipes.builtin.schemas.layout import SCALAR_ROLES
from tfrecipes.builtin.schemas.reading import RecordOrigin
from tfrecipes.model.classes import class_of, editable_classes, image_classes, target_of
from tfrecipes.model.records.features import Steps, as_feature
from tfrecipes.model.sample import Sample, name_of

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w/]))
    |(?P<text>"[^"]*"|'[^']*')|(?P<name>`[^`]+`|\w[\w/.-]*)|(?P<symbol>[<>=!]=|\S))""",
    re.VERBOSE,
)
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.eq,  # negated afterwards, so that for a list it means "none is equal"
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONSTANTS = {"true": True, "false": False, "null": None}
_KEYWORDS = ("and", "or", "not", "in")
_MAX_DEPTH = 50
_EXAMPLE = """write it like select.where='score > 0.5 and not language in ["de", "fr"]'"""

Values = Mapping[str, Any]
# `condition(values, expected)` returns whether it evaluates to `expected`. With a missing value it
# is neither true nor false, as in SQL.
Condition = Callable[[Values, bool], bool]


class UnknownNameError(ConfigError):
    """The result of a condition depends on a name that a sample does not have."""


class _PreviewValues(dict[str, Any]):
    """A preview's values, in which an absent name is unknown, not null."""


class _Name(NamedTuple):
    key: str


class _Classes(NamedTuple):
    """A sample's classes, which compare with text by name and with numbers by number."""

    numbers: list[int]
    names: list[str]


def is_met(condition: str, sample: Sample, class_names: Mapping[int, str] = {}) -> bool:
    """Return whether a sample meets a condition. Raises `ConfigError` if it cannot be tested.

    `class_names` are for a sample that holds only the numbers of its classes.
    """
    height, width = sample.image.size
    stored = _stored_values(sample)
    values = {**_annotations(sample, class_names), "width": width, "height": height}
    features = {**stored, **sample.features}
    # `values` knows the classes' names too, and a stored `label` only their numbers.
    if "label" in sample.label_keys or (class_of(sample) and "label" not in sample.features):
        features.pop("label", None)
    return parse(condition)({**values, **features}, True)


def is_ruled_out(condition: str, preview: Sample, class_names: Mapping[int, str] = {}) -> bool:
    """Return whether a sample fails a condition, whatever its image turns out to be."""
    known = {key: value for key, value in preview.features.items() if value is not None}
    try:
        return not parse(condition)(
            _PreviewValues(_annotations(preview, class_names) | known), True
        )
    except UnknownNameError:
        return False


def _annotations(sample: Sample, class_names: Mapping[int, str]) -> dict[str, Any]:
    """Return the values of `name` and `label` for a sample."""
    if target := target_of(sample):
        return {"name": name_of(sample), "label": target}
    classes = image_classes(sample) or list(filter(None, editable_classes(sample.objects)))
    numbers = [c.number for c in classes if c.number is not None]
    names = [c.name or class_names.get(c.number or 0) for c in classes]
    label = _Classes(numbers, list(filter(None, names)))
    return {"name": name_of(sample), "label": label}


def _stored_values(sample: Sample) -> dict[str, Any]:
    """Return the features of a sample's record, with its label as the transforms have left it."""
    origin = sample.origin
    if not isinstance(origin, RecordOrigin):
        return {}
    current = {key: getattr(sample, SCALAR_ROLES[role][0]) for role, key in origin.scalars.items()}
    return origin.features | current


@lru_cache(16)
def parse(text: str) -> Condition:
    """Return the function that tests values by name. Raises `ConfigError` for bad syntax."""
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._depth = text, 0
        matches = _TOKEN.finditer(text.strip())
        tokens = [(str(match.lastgroup), match[0].lstrip()) for match in matches]
        self._tokens = [("end", "the end"), *reversed(tokens)]  # the next one is last

    def parse(self) -> Condition:
        condition = self._disjunction()
        if len(self._tokens) > 1:
            self._fail("and, or, or the end")
        return condition

    def _disjunction(self) -> Condition:
        terms = [self._conjunction()]
        while self._take("or"):
            terms.append(self._conjunction())
        return _any_of(terms)

    def _conjunction(self) -> Condition:
        terms = [self._factor()]
        while self._take("and"):
            terms.append(self._factor())
        return _all_of(terms)

    def _factor(self) -> Condition:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ConfigError(f"select.where is nested more than {_MAX_DEPTH} deep", _EXAMPLE)
        if self._take("not"):
            condition = _negated(self._factor())
        elif self._take("("):
            condition = self._disjunction()
            self._expect(")")
        else:
            condition = self._comparison()
        self._depth -= 1
        return condition

    def _comparison(self) -> Condition:
        left = self._operand()
        if self._take("not"):
            self._expect("in")
            return _negated(self._membership(left))
        if self._take("in"):
            return self._membership(left)
        terms = []
        while self._tokens[-1][1] in _OPERATORS:
            symbol, right = self._tokens.pop()[1], self._operand()
            terms.append(_compared(left, symbol, right))
            left = right
        if not terms:
            self._fail("a comparison, such as == or >")
        return _all_of(terms)

    def _membership(self, left: Any) -> Condition:
        self._expect("[")
        terms = [_compared(left, "==", self._operand())]
        while self._take(","):
            terms.append(_compared(left, "==", self._operand()))
        self._expect("]")
        return _any_of(terms)

    def _operand(self) -> Any:
        kind, word = self._tokens[-1]
        if kind not in ("number", "text", "name") or word.lower() in _KEYWORDS:
            self._fail("a name, a number or quoted text")
        self._tokens.pop()
        if kind == "number":
            return int(word) if re.fullmatch(r"[-+]?\d{1,19}", word) else float(word)
        if kind == "text":
            return word[1:-1]
        return _CONSTANTS.get(word.lower(), _Name(word.strip("`")))

    def _take(self, word: str) -> bool:
        """Consume the next token if it is this word, and return whether it was."""
        if self._tokens[-1][1].lower() != word:
            return False
        self._tokens.pop()
        return True

    def _expect(self, word: str) -> None:
        if not self._take(word):
            self._fail(word)

    def _fail(self, expected: str) -> NoReturn:
        token = self._tokens[-1][1]
        raise ConfigError(f"select.where: {self._text}: expected {expected}, not {token}", _EXAMPLE)


def _any_of(terms: Sequence[Condition]) -> Condition:
    """Combine terms with `or`. An unknown name raises only if the result depends on it."""

    def test(values: Values, expected: bool) -> bool:
        unknown = None
        for term in terms:
            try:
                if expected and term(values, True):
                    return True
                if not expected and not term(values, False):
                    return False
            except UnknownNameError as error:
                unknown = unknown or error
        if unknown:
            raise unknown
        return not expected  # no term is true, or all are false

    return terms[0] if len(terms) == 1 else test


def _all_of(terms: Sequence[Condition]) -> Condition:
    """Combine terms with `and`, which is `not (not a or not b)`."""
    return terms[0] if len(terms) == 1 else _negated(_any_of([_negated(term) for term in terms]))


def _negated(term: Condition) -> Condition:
    return lambda values, expected: term(values, not expected)


def _compared(left: Any, symbol: str, right: Any) -> Condition:
    """Return a comparison, which a list of values meets if any of them does."""
    compare = _OPERATORS[symbol]

    def test_null(values: Values, expected: bool) -> bool:
        operand = right if left is None else left
        is_absent = isinstance(operand, _Name) and operand.key not in values
        if is_absent and not isinstance(values, _PreviewValues):
            return expected
        return all(value == "" for value in _values_of(operand, values, None)) is expected

    def test(values: Values, expected: bool) -> bool:
        lefts, rights = _values_of(left, values, right), _values_of(right, values, left)
        results = [compare(*_comparable(a, b, left, right)) for a in lefts for b in rights]
        return bool(results) and any(results) is expected

    has_null = left is None or right is None
    if has_null and symbol not in ("==", "!="):
        raise ConfigError(f"select.where: null cannot be compared by {symbol}", "use == or !=")
    condition = test_null if has_null else test
    return _negated(condition) if symbol == "!=" else condition


def _values_of(operand: Any, values: Values, other: Any) -> list[Any]:
    """Return an operand's numbers or texts, without missing ones. `other` is its counterpart."""
    if not isinstance(operand, _Name):
        return [] if operand is None else [operand]
    if operand.key not in values:
        raise _unknown_name_error(operand.key, values)
    value = values[operand.key]
    if isinstance(value, _Classes):
        if isinstance(other, str):  # a class without a name goes by its number
            return list(value.names or map(str, value.numbers))
        return list(value.numbers or value.names)
    if value is None or (isinstance(value, list) and not value):
        return []
    feature = as_feature(value) or ()
    members = [v for step in feature for v in step or ()] if type(feature) is Steps else feature
    return [to_text(v) if isinstance(v, bytes) else v for v in members if not _is_nan(v)]


def _is_nan(value: object) -> bool:
    return value != value


def _unknown_name_error(key: str, values: Values) -> UnknownNameError:
    hint = f"{did_you_mean(key, values)} (text needs quotes; a feature that only some samples have"
    return UnknownNameError(
        f"select.where: there is no column or feature {key}", f"{hint} needs `{key} != null and`)"
    )


def _comparable(a: Any, b: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Return two values in forms that compare as users expect. `left` and `right` gave them."""
    if isinstance(a, str) and isinstance(b, str):
        return a, b
    if isinstance(a, str) or isinstance(b, str):
        text, number = (a, b) if isinstance(a, str) else (b, a)
        if isinstance(number, bool) and text.lower() in ("true", "false", ""):
            flag = text.lower() == "true"
            return (flag, b) if isinstance(a, str) else (a, flag)
        names = "".join(f"{side.key}: " for side in (left, right) if isinstance(side, _Name))
        raise ConfigError(
            f"select.where: {names}the text {text!r:.40} cannot be compared with {number}",
            "compare text with quoted text, and numbers with numbers",
        )
    # A record's 0.28 is a float32, and a little more than the 0.28 of the condition.
    for value, side in ((a, left), (b, right)):
        if isinstance(side, _Name) and type(value) is float and value == _float32(value):
            return _float32(a), _float32(b)
    return a, b


def _float32(number: float) -> float:
    return array("f", [number])[0]
