"""Two runs, called A and B: their pictures in pairs, and whether their results really differ."""

from functools import cached_property
from itertools import zip_longest
from pathlib import Path

from reverie.engine.errors import InputError
from reverie.engine.pictures.scales import number
from reverie.engine.run import Run
from reverie.engine.search.compare import compare
from reverie.engine.search.ensemble import open_run
from reverie.engine.views import Text, View, ViewInfo


class RunPair:
    def __init__(self, first: Path, second: Path) -> None:
        self.runs = (open_run(first), open_run(second))
        self._lacks = ["It has no more pictures.", "It has no more pictures."]

    def pictures(self, place: int) -> list[tuple[ViewInfo, View]]:
        """One of each run. The places go round, and the views that both have come first."""
        pictures: list[tuple[ViewInfo, View]] = []
        for run, info, lack in zip(self.runs, self._pairs[place % len(self._pairs)], self._lacks, strict=True):
            if info and isinstance(run, Run):
                pictures.append((info, run.view(info.name)))
            else:
                pictures.append((ViewInfo("none", "states"), Text(lack)))
        return pictures

    @cached_property
    def _pairs(self) -> list[tuple[ViewInfo | None, ViewInfo | None]]:
        first, second = map(self._offered, range(2))
        shared = [(first.pop(name), second.pop(name)) for name in list(first) if name in second]
        if not (shared or first or second):
            return [(None, None)]
        return [*shared, *zip_longest(first.values(), second.values())]

    def _offered(self, side: int) -> dict[str, ViewInfo]:
        run = self.runs[side]
        try:
            infos = [info for info in run.catalogue if info.pane != "curve"] if isinstance(run, Run) else []
        except InputError as error:  # Its data has gone.
            self._lacks[side] = str(error)
            return {}
        return {info.name: info for info in sorted(infos, key=lambda info: info.pane != "states")}

    def verdict(self) -> str:
        """A sentence that says whether they differ by more than chance on their test rows."""
        try:
            found = compare(*self.runs)
        except InputError as error:  # Its advice may name an option, which this screen has no place for.
            return f"No test was made, as `reverie compare` says: {error}"
        a, b = (number(mean, 4) for mean in found["means"])
        test = "A paired test"
        if found["only_first_wrong"] is not None:
            test = (
                f"Only A is wrong on {found['only_first_wrong']}, and only B on {found['only_second_wrong']}. McNemar"
            )
        judgement = "unlikely to be chance" if found["p_value"] < 0.05 else "no more than chance could make it"
        return (
            f"{found['metric']} on {found['rows']:,} test rows: A {a}, B {b}. "
            f"{test} gives p = {number(found['p_value'], 2)}, so the difference is {judgement}."
        )
