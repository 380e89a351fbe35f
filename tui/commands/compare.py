"""`ensemble` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from reverie.tui.commands import options as o
from reverie.tui.commands.output import beside_baseline, number, print_json, print_metrics, print_table, printable


def ensemble(
    paths: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Runs, or a sweep for its best choice's repeats")
    ],
    out: o.OutFolder = None,
    as_json: o.Json = False,
    trust: o.Trust = False,
) -> None:
    """Average the predictions of runs into a new run."""
    from reverie.engine.search.ensemble import make_ensemble

    summary = make_ensemble(paths, out, trust=trust).summary
    if as_json:
        print_json(summary.as_dict())
        return
    print(printable("\n".join(summary.remarks)))
    print_metrics(summary.metrics)
    print(printable("\n".join([*beside_baseline(summary.report), f"Run: {summary.run}"])))


def compare(
    first: o.RunPath, second: o.RunPath, data: o.Data = None, as_json: o.Json = False, trust: o.Trust = False
) -> None:
    """Test whether two runs really differ, on the same rows."""
    runs = [o.open_predictor(path, None, trust, answers=False) for path in (first, second)]
    from reverie.engine.search.compare import compare

    found = compare(runs[0], runs[1], data)
    if as_json:
        print_json(found)
        return
    for remark in found["remarks"]:
        print(printable(remark))
    rows = [["run", first, second], [found["metric"], *map(number, found["means"])]]
    print_table(
        [f"On {found['rows']:,} {found['part']} rows", "first", "second"],
        [*rows, *([key, *pair] for key, pair in found["settings"].items())],
    )
    if found["p_value"] is None:
        return
    print()
    if "both_right" in found:
        right = ["first right", found["both_right"], found["only_second_wrong"]]
        wrong = ["first wrong", found["only_first_wrong"], found["both_wrong"]]
        print_table(["", "second right", "second wrong"], [right, wrong], numbers_from=1)
        test = "\nMcNemar's exact test"
    else:
        low, high = map(number, found["interval"])
        test = f"First less second: {number(found['difference'])} (95% interval {low} to {high})\nPaired test"
    verdict = "unlikely to be chance" if found["p_value"] < 0.05 else "could well be chance"
    print(f"{test}: p = {found['p_value']:.3g}. The difference {'is ' if found['p_value'] < 0.05 else ''}{verdict}.")
