"""Finds class names that look like typos of each other.

One letter separates many real classes, such as shirt and skirt, and real classes can be rare. So a
pair is taken for one class only if both its spelling and its use say so. Others are just reported.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from statistics import median_high
from typing import Literal, NamedTuple

from tfrecipes.builtin.readers.common.matcher import casefold

_RARITY = 5  # the right spelling is used at least this many times as often as a typo
_MIN_LETTERS = 3  # of names that differ in case: A and a are classes of handwriting
_MIN_SIMILAR_WORD, _MIN_MISTYPED_WORD = 5, 6  # letters; shorter words have many real neighbours
_MAX_NAME = 100  # characters; longer ones are sentences
_MAX_NEIGHBOURS = 4  # more names than this that differ in one place are a series of codes


class Typo(NamedTuple):
    """A class name, and the more common name that it resembles."""

    name: str
    resembles: str
    is_likely: bool  # if not, they may well be two classes, and no command merges them


def find_typos(counts: Mapping[str, int]) -> list[Typo]:
    """Return the suspect names, given the number of uses of each. The likely typos come first."""
    names = sorted((n for n in counts if len(n) <= _MAX_NAME), key=lambda n: (-counts[n], n))
    variants: dict[object, list[str]] = defaultdict(list)  # the most common first
    for name in names:
        variants["".join(_words(name)), *re.findall(r"\d+", name)].append(name)
    lone = [group[0] for group in variants.values() if len(group) == 1]
    # Where some names have capitals and some have none, case has a meaning: Cardigan is a dog.
    case_matters = len({name[0].isupper() for name in lone if name[:1].isalpha()}) > 1
    typos = {}
    for usual, *others in variants.values():
        if sum(map(str.isalpha, usual)) >= _MIN_LETTERS:
            for name in others:
                same_case = name.strip()[0] == usual.strip()[0]
                typos[name] = Typo(name, usual, same_case or not case_matters)
    resembled: dict[str, dict[str, bool]] = defaultdict(dict)
    for usual, name, is_slip in _one_edit_apart(group[0] for group in variants.values()):
        if counts[name] * _RARITY <= counts[usual]:
            resembled[name][usual] = is_slip
    # In a long tail, being rarer than one other class says little.
    typical = median_high(
        [counts[n] for n in names if n not in resembled and n not in typos] or [0]
    )
    for name, candidates in resembled.items():
        _, _, usual = max((is_slip, counts[one], one) for one, is_slip in candidates.items())
        is_likely = sum(candidates.values()) == 1 and counts[name] * _RARITY <= typical
        typos[name] = Typo(name, usual, is_likely)
    resolved = [_resolve_chain(typo, typos) for typo in typos.values()]
    return sorted(resolved, key=lambda typo: (not typo.is_likely, typo))


def _resolve_chain(typo: Typo, typos: Mapping[str, Typo]) -> Typo:
    """Point a typo of a typo at the right name, since `relabel` makes all its changes at once."""
    while typo.is_likely and (further := typos.get(typo.resembles)) and further.is_likely:
        typo = typo._replace(resembles=further.resembles)
    return typo


def _words(name: str) -> list[str]:
    """Return a name's words in lower case. A sign at its end stays, as in `grade A-`."""
    return re.split(r"[\s_]+|(?<=\w)-(?=\w)", casefold(name).strip())


def _one_edit_apart(names: Iterable[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield (earlier, later, whether by a slip) for names that differ by one edit in one word."""
    # Two such words become equal once each has lost at most one letter.
    index: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for name in names:
        words = _words(name)
        for position, word in enumerate(words):
            if word.isalpha() and len(word) >= _MIN_SIMILAR_WORD - 1:
                for shortened in {word[:i] + word[i + 1 :] for i in range(len(word) + 1)}:
                    index[*words[:position], shortened, *words[position + 1 :]].append((name, word))
    for group in (group for group in index.values() if len(group) <= _MAX_NEIGHBOURS):
        for (usual, right), (name, wrong) in combinations(group, 2):
            if len(right) >= _MIN_SIMILAR_WORD and (edit := _edit_kind(right, wrong)):
                yield usual, name, edit == "slip" and len(right) >= _MIN_MISTYPED_WORD


def _edit_kind(right: str, wrong: str) -> Literal["slip", "other"] | None:
    """Return "slip" or "other" for words that are one edit apart, and otherwise None.

    A slip swaps two letters, or doubles or undoubles one. Unlike a letter that is replaced, added
    or lost, that seldom gives another word.
    """
    start = next((i for i, letter in enumerate(right) if wrong[i : i + 1] != letter), len(right))
    short, long = sorted((right[start:], wrong[start:]), key=len)
    if len(short) < len(long):
        if long[1:] != short:
            return None
        return "slip" if start and right[start - 1] == long[0] else "other"
    if short[1:] == long[1:]:
        return "other" if short else None
    return "slip" if short == long[1::-1] + long[2:] else None
