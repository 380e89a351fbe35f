"""The two family trees of Hinton (1986), as facts such as "colin father james"."""

from collections.abc import Iterator

FAMILIES = {
    "English": "christopher penelope andrew christine arthur margaret james victoria charles jennifer colin charlotte",
    "Italian": "roberto maria pierro francesca emilio gina marco lucia tomaso angela alfonso sophia",
}
"""The two have the same shape. Each man is followed by his wife, and the last by his sister."""
GENERATIONS = (1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3)
_COUPLES = {(0, 1): (4, 7), (2, 3): (6, 9), (4, 5): (), (6, 7): (10, 11), (8, 9): ()}
"""Each husband and wife, and their son and daughter, by their places in a family."""


def _relatives() -> Iterator[tuple[int, str, int]]:
    """A person, a relation, and who that is to them."""
    for (husband, wife), children in _COUPLES.items():
        yield from ((husband, "wife", wife), (wife, "husband", husband))
        if children:
            son, daughter = children
            yield from ((son, "sister", daughter), (daughter, "brother", son))
            for parent, role in ((husband, "father"), (wife, "mother")):
                yield from ((parent, "son", son), (parent, "daughter", daughter))
                yield from ((son, role, parent), (daughter, role, parent))
    for relative, role in ((4, "uncle"), (5, "aunt"), (8, "uncle"), (9, "aunt")):
        for child, child_role in ((10, "nephew"), (11, "niece")):
            yield from ((child, role, relative), (relative, child_role, child))


def facts() -> list[str]:
    families = [family.split() for family in FAMILIES.values()]
    return [f"{names[a]} {relation} {names[b]}" for names in families for a, relation, b in _relatives()]


SETS = {"family-trees": lambda rng: {"fact": facts()}}
