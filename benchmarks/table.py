"""Turns the benchmarks' timings into lines for the terminal, and rows for the table in docs/performance.md."""

import re
import statistics
from pathlib import Path

from benchmarks.harness import OURS, Benchmark, Timing

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
SIZES = ("small", "usual", "large")
HEAD = (
    "| Work, at its usual size | Peer | Small | Usual | Large | Ten times the data | Quality | Peak MB |\n"
    "|---|---|---|---|---|---|---|---|\n"
)
SUMMARY_HEAD = "| Work | Fastest peer | Reverie's time, and its speed-up |\n|---|---|---|\n"
SUMMARY = {
    "`rbm`, an epoch of MNIST, 500 hidden": "`rbm`: an epoch of MNIST, with 500 hidden units",
    "`rbm`, AIS with 100 chains": "`rbm`: estimating the likelihood by AIS",
    "`hopfield`, Hebb's rule": "`hopfield`: storing 70 patterns, and 32 recalls",
    "`dbn`, an epoch for each": "`dbn`: an epoch for each of three RBMs",
    "`mlp`, two epochs of Fashion-MNIST": "`mlp`: two epochs of 8,000 pictures",
    "`cnn`, an epoch of Fashion-MNIST": "`cnn`: an epoch of 4,480 pictures",
    "`char-lstm`, an epoch": "`char-lstm`: an epoch of 30,000 characters",
    "`gmm`, EM with full covariances (rows 10,000": "`gmm`: EM with full covariances, on 10,000 rows",
    "`matrix-factorization`, 16 factors": "`matrix-factorization`: 20 epochs of 100,836 ratings",
    "Command: `reverie run`": "`reverie run` on a CSV of 30,000 rows, from start to exit",
}
"""The rows that lead the page, by how each starts in the full table."""

Timings = dict[str, Timing]


def fastest_peer(timings: Timings) -> str:
    return min((name for name in timings if name != OURS), key=lambda name: timings[name].seconds)


def lines(benchmark: Benchmark, size: str, timings: Timings, rate: float) -> str:
    found = [f"{benchmark.title}, {size}: {_arguments(benchmark.sizes[size])}"]
    for name, timing in timings.items():
        ratio = timing.seconds / timings[OURS].seconds
        share = f"{timing.flops / timing.seconds / rate:.0%} of the matrix rate  " if timing.flops else ""
        found.append(
            f"  {name:<24}{_time(timing.seconds):>9} {ratio:7.2f}x {timing.peak:6.0f} MB  {share}{timing.quality}"
        )
    return "\n".join(found)


def rows(benchmark: Benchmark, by_size: dict[str, Timings], rate: float) -> list[str]:
    groups = [{size: by_size[size] for size in SIZES if size in by_size}]
    groups += [{size: timings} for size, timings in by_size.items() if size not in SIZES]
    return [_row(benchmark, group, rate) for group in groups if group]


def _row(benchmark: Benchmark, by_size: dict[str, Timings], rate: float) -> str:
    main, largest = "usual" if "usual" in by_size else next(iter(by_size)), [*by_size.values()][-1]
    placed = {size if size in SIZES else "usual": timings for size, timings in by_size.items()}
    details = [_arguments(benchmark.sizes[main]), f"goal {benchmark.goal:g}x" if benchmark.goal != 2 else ""]
    work = benchmark.title + (f" ({'; '.join(filter(None, details))})" if any(details) else "")
    growth = ""
    if benchmark.linear and {"usual", "large"} <= by_size.keys():
        times = by_size["large"][OURS].seconds / by_size["usual"][OURS].seconds
        growth = _marked(f"{times:.1f}x", times > 11)
    ours, theirs = (by_size[main][name].quality for name in (OURS, fastest_peer(by_size[main])))
    what = re.match(r"([A-Za-z-]+ )*", ours)[0]
    cells = [
        work,
        ", ".join(dict.fromkeys(map(fastest_peer, by_size.values()))),
        *(_cell(placed[size], benchmark.goal, rate) if size in placed else "" for size in SIZES),
        growth,
        f"{ours} / {theirs.removeprefix(what)}" if ours and theirs else ours,
        f"{largest[OURS].peak:.0f} / {largest[fastest_peer(largest)].peak:.0f}",
    ]
    return f"| {' | '.join(cells)} |\n"


def _cell(timings: Timings, goal: float, rate: float) -> str:
    ours, peer = timings[OURS], timings[fastest_peer(timings)]
    ratio, share = peer.seconds / ours.seconds, ours.flops / ours.seconds / rate
    at_the_limit = ratio >= 1 and share >= 0.85
    times = _marked(f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x", ratio < goal and not at_the_limit)
    shown = f"{_time(ours.seconds)}, {times}"
    return f"{shown}, {share:.0%}" if share and ratio < goal else shown


def _marked(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _arguments(size: dict) -> str:
    return ", ".join(f"{key} {value:,}" if type(value) is int else f"{key} {value}" for key, value in size.items())


def publish(fresh: list[str], titles: list[str]) -> None:
    """Replace the rows of the benchmarks that were run, drop those that are gone, and order them by `titles`."""
    page = PAGE.read_text()
    old = _body(page, HEAD).splitlines(keepends=True)

    def of(title: str, found: list[str]) -> list[str]:
        return [row for row in found if row.startswith((f"| {title} |", f"| {title} ("))]

    kept = [row for title in titles for row in of(title, fresh) or of(title, old)]
    for head, body in ((HEAD, kept), (SUMMARY_HEAD, _summary(kept))):
        page = page.replace(head + _body(page, head), head + "".join(body))
    PAGE.write_text(re.sub(r"^Of the \d+ timings.*", _tally(kept), page, flags=re.MULTILINE))


def publish_machine(sentence: str) -> None:
    PAGE.write_text(re.sub(r"^The machine has .*", lambda _: sentence, PAGE.read_text(), flags=re.MULTILINE))


def _tally(full: list[str]) -> str:
    """A timing at parity and near the matrix rate is not in bold, and so counts as meeting the goal."""
    cells = [cell for row in full for cell in re.findall(r"s, (\**)([\d.]+)x", row)]
    ratios = [float(ratio) for _, ratio in cells]
    met = sum(float(ratio) >= 2 or (not bold and float(ratio) >= 1) for bold, ratio in cells)
    slower = sum(ratio < 1 for ratio in ratios)
    return (
        f"Of the {len(cells)} timings, {met} reach 2x or the hardware's limit, and {slower} are slower than the peer. "
        f"The median ratio is {statistics.median(ratios or [0]):.1f}x."
    )


def _body(page: str, head: str) -> str:
    return re.match(r"(\|.*\n)*", page.partition(head)[2])[0]


def _summary(full: list[str]) -> list[str]:
    found = []
    for start, label in SUMMARY.items():
        for row in full:
            if row.startswith(f"| {start}"):
                _, peer, _, usual, *_ = row.split(" | ")
                found.append(f"| {label} | {peer} | {', '.join(usual.split(', ')[:2])} |\n")
    return found
