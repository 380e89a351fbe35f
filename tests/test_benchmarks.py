"""The benchmarks' own arithmetic, and the GPU benchmark as far as a pretended GPU can take it."""

from benchmarks import cuda, eager, table
from benchmarks.harness import OURS, Benchmark, Timing
from tests.pretend_gpu import pretend_gpu


def timings(ours, *peers, flops=0):
    others = {f"peer {number}": Timing(seconds, "accuracy 0.8", peak=9) for number, seconds in enumerate(peers)}
    return {OURS: Timing(ours, "accuracy 0.9", flops, peak=5), **others}


def test_a_row_compares_with_the_fastest_peer_and_marks_each_miss():
    benchmark = Benchmark(
        "Job", dict, {"small": {"rows": 1}, "usual": {"rows": 1000}, "large": {"rows": 10_000}}, True, 2, True
    )
    by_size = {
        "small": timings(0.01, 0.05, 0.015),
        "usual": timings(1, 9, 3),
        "large": timings(12, 99, 13, flops=12 * 90),
    }
    assert table.rows(benchmark, by_size, rate=100) == [
        "| Job (rows 1,000) | peer 1 | 10 ms, **1.50x** | 1 s, 3.00x | 12 s, 1.08x, 90% | **12.0x** "
        "| accuracy 0.9 / 0.8 | 5 / 9 |\n"
    ]


def test_publishing_replaces_only_the_benchmarks_that_were_run(monkeypatch, tmp_path):
    monkeypatch.setattr(table, "PAGE", tmp_path / "page.md")
    table.PAGE.write_text(f"Before\n\n{table.HEAD}| A (rows 1) | old |\n| Gone | old |\n| A b | old |\n\nAfter\n")
    table.publish(["| A (rows 2) | new |\n"], ["A b", "A"])
    assert table.PAGE.read_text() == f"Before\n\n{table.HEAD}| A b | old |\n| A (rows 2) | new |\n\nAfter\n"


def test_the_gpu_benchmark_runs(monkeypatch, capsys):
    monkeypatch.setattr(eager, "ROWS", 2 * eager.BATCH)
    with pretend_gpu():
        cuda.presets(["softmax", "pca"], 0.01)
        cuda.stacked(2, 1)
        assert all(eager.speed(loop, 0.001) > 0 for loop, _ in cuda.AGAINST_EAGER.values())
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines() if line] == [
        "steps",
        "softmax",
        "pca",
        "2",
    ]


def test_the_leading_rows_follow_the_full_table(monkeypatch, tmp_path):
    monkeypatch.setattr(table, "PAGE", tmp_path / "page.md")
    monkeypatch.setattr(table, "SUMMARY", {"A (": "Plain A"})
    table.PAGE.write_text(f"{table.SUMMARY_HEAD}| Plain A | old | old |\n\n{table.HEAD}\nAfter\n")
    table.publish(["| A (rows 2) | peer | 1 s, 3x | 2 s, **1.5x**, 40% | 9 s, 4x | | | |\n"], ["A"])
    assert table.PAGE.read_text().startswith(f"{table.SUMMARY_HEAD}| Plain A | peer | 2 s, **1.5x** |\n\n")
