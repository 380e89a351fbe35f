"""`eval`."""

from collections.abc import Mapping
from typing import Annotated, Any

from reverie.engine.settings.presets import parse_overrides
from reverie.tui.commands import options as o
from reverie.tui.commands.output import beside_baseline, number, print_json, print_metrics, print_table, printable

_WIDEST_MATRIX = 20
_MOST_COLUMNS = 15


def evaluate(
    path: o.RunPath,
    data: o.Data = None,
    assignments: Annotated[
        list[str] | None, o.option("KEY=VALUE", "Change how it is measured; repeatable", "--set")
    ] = None,
    at: o.At = None,
    device: o.Device = None,
    as_json: o.Json = False,
    trust: o.Trust = False,
) -> None:
    """Measure a run on its own splits, or on new data."""
    run = o.open_predictor(path, at, trust, device, answers=False)
    found = run.evaluate(data, parse_overrides(assignments or ()))
    step = getattr(run, "step", 0)
    if as_json:
        summary = run.summary.concluded(found.remarks, found.report).as_dict()
        if data is not None:
            summary["data"] = summary["data"] | {"rows": found.rows}
        print_json(summary | {"metrics": found.metrics, "result_step": step, "trained_rows": found.trained_rows})
        return
    print(printable("\n".join([run.summary.preset + (f" at step {step:,}" if step else ""), *found.remarks])))
    print_metrics(found.metrics)
    if found.report:
        _print_report(found.report)


def _print_report(report: Mapping[str, Any]) -> None:
    lines = ["", *beside_baseline(report)]
    if report.get("auc") is not None:
        lines.append(f"AUC: {number(report['auc'])}")
    print(printable("\n".join(lines)))
    if "classes" in report:
        classes = report["classes"]
        shown = len(classes) if len(classes) <= _WIDEST_MATRIX else 0
        recalls = [f"{report['recall'][name]:.3f}" if name in report["recall"] else "" for name in classes]
        rows = zip(classes, report["confusion"], recalls, strict=True)
        print()
        print_table(
            ["true \\ predicted", *classes[:shown], "recall"],
            [[name, *counts[:shown], recall] for name, counts, recall in rows],
            numbers_from=1,
        )
    if "importance" in report:
        rises = [[column, number(rise)] for column, rise in report["importance"].items()]
        print()
        header = ["column", f"rise in {report['importance_metric']} when shuffled"]
        print_table(header, rises[:_MOST_COLUMNS], numbers_from=1)
        if len(rises) > _MOST_COLUMNS:
            print(f"--json gives all {len(rises):,} columns.")
