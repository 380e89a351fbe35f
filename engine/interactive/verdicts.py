"""A comparison of two runs, in a sentence."""

from pathlib import Path

from reverie.engine.api import load
from reverie.engine.pictures.scales import number
from reverie.engine.search.compare import compare


def verdict(first: Path, second: Path) -> str:
    """The runs are called A and B."""
    found = compare(load(first), load(second))
    a, b = (number(mean, 4) for mean in found["means"])
    test = "A paired test"
    if found["only_first_wrong"] is not None:
        test = f"Only A is wrong on {found['only_first_wrong']}, and only B on {found['only_second_wrong']}. McNemar"
    judgement = "unlikely to be chance" if found["p_value"] < 0.05 else "no more than chance could make it"
    return (
        f"{found['metric']} on {found['rows']:,} test rows: A {a}, B {b}. "
        f"{test} gives p = {number(found['p_value'], 2)}, so the difference is {judgement}."
    )
