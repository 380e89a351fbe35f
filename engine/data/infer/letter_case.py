"""Decides whether letter case tells the labels of a column apart, and says what came of it."""

import re
from collections.abc import Sequence

from reverie.engine.caveats import Caveat
from reverie.engine.data.labels import Labels, case_variants
from reverie.engine.data.wording import listed
from reverie.engine.settings.data import Case

_SHORT_WORDS = {"no", "ok", "on", "in", "up", "ja", "si"}
"""Beside longer labels these are words and not codes, as No is beside Yes."""
_PAIR_OF_LETTERS = re.compile(r"[A-Za-z][/|][A-Za-z]")
"""A genotype, such as A/a."""


def choose_case(spellings: Sequence[str], given: Case) -> Case:
    """The rule for a column with these distinct spellings. `given` is `data.case`."""
    if given != "auto":
        return given
    groups = case_variants(spellings)
    if any(sum(map(_is_mixed, group)) > 1 for group in groups):
        return "keep"  # Nobody types AaBb and aaBb for one thing.
    if groups and all(_PAIR_OF_LETTERS.fullmatch(group[0]) for group in groups):
        return "keep"
    short = {group[0].casefold() for group in groups if len(group[0]) <= 2}
    if short and short <= _SHORT_WORDS and max(map(len, spellings)) > 2:
        return "merge"
    return "auto"


def _is_mixed(spelling: str) -> bool:
    """Whether it is one word, in none of the cases that people type."""
    return spelling.isalnum() and spelling not in (spelling.lower(), spelling.upper(), spelling.title())


def case_notes(column: str, labels: Labels, is_id: bool = False) -> list[str]:
    """Which spellings that differ in case alone were kept apart, and which were merged."""
    notes: list[str] = []
    kept = case_variants(labels.names)
    if kept and not is_id:
        notes.append(
            Caveat(f"In {column!r}, case tells labels apart: {_shown(kept)}. To join them, set data.case=merge.")
        )
    merged = [group for group in case_variants([*labels.names, *set(labels.merged)]) if group not in kept]
    if merged:
        notes.append(
            f"In {column!r}, these are each one label: {_shown(merged)}. To separate them, set data.case=keep."
        )
    return notes


def _shown(groups: Sequence[Sequence[str]]) -> str:
    return listed([(" and " if "/" in group[0] else "/").join(group) for group in groups], 4)
