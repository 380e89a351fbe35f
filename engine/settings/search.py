"""Finds presets by name, by topic or by lecture, in British or American spelling."""

import re
from collections.abc import Iterable
from functools import cache

from reverie.engine.settings.sections import PresetInfo

_LECTURE = re.compile(r"\blec(?:ture)?s?\s*(\d+)[a-f]?\b")
_SPELLINGS = (("z", "s"), ("ou", "o"), ("ll", "l"), ("te?re?", "tr"), ("gray", "grey"), ("network", "net"), ("s$", ""))
"""What is replaced, in a query and in a preset alike, so that spellings and plurals of one word become the same."""


def search(infos: Iterable[PresetInfo], query: str) -> list[PresetInfo]:
    """Those that have every word of the query, the best first."""
    query = query.casefold()
    if lecture := _LECTURE.search(query):
        infos = [info for info in infos if info.lecture == int(lecture[1][:9])]
        query = query.replace(lecture[0], "")
    ranks = [(_rank(info, _words(query)), info) for info in infos]
    return [info for rank, info in sorted(ranks, key=lambda pair: pair[0] or 0) if rank]


def _rank(info: PresetInfo, words: list[str]) -> int | None:
    """From 1, for the preset's own name. Spaces and hyphens do not count, so "back propagation" is one word."""
    phrase = "".join(map(_folded, words))
    name = _phrase(info.name)
    topics = [_phrase(topic) for topic in info.topics]
    headline = f"{info.name} {info.summary} {' '.join(info.topics)}"
    lecture = "lecture" if info.lecture else ""
    matches = (
        name == phrase or not words,
        name.startswith(phrase) or _phrase(info.name.rpartition("/")[2]).startswith(phrase),
        phrase in topics,
        _has_all(headline, words) or _has_all(headline, ["".join(words)]),
        any(topic.startswith(phrase) for topic in topics) or (len(phrase) > 4 and phrase in name),
        _has_all(f"{headline} {info.family} {info.about} {info.watch} {lecture}", words),
    )
    return matches.index(True) + 1 if any(matches) else None


def _has_all(text: str, words: list[str]) -> bool:
    """A word that is still being typed need only begin one in the text."""
    return all(f" {word}" in _index(text) or f" {_folded(word)}" in _index(text) for word in words)


@cache
def _index(text: str) -> str:
    """Each word after a space, both as it is and folded."""
    return "".join(f" {word} {_folded(word)}" for word in _words(text))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


@cache
def _phrase(text: str) -> str:
    return "".join(map(_folded, _words(text)))


@cache
def _folded(word: str) -> str:
    for pattern, replacement in _SPELLINGS:
        word = re.sub(pattern, replacement, word) or word
    return word
