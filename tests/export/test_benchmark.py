"""A smoke test of benchmarks/exports.py, on a tiny table."""

import runpy
import sys

from helpers import PROJECT_ROOT, write_table


def test_benchmark_compares_engine_with_predict(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path, str(PROJECT_ROOT / "benchmarks")])
    benchmark = runpy.run_path(PROJECT_ROOT / "benchmarks" / "exports.py")
    write_table("mushrooms.csv", x=[*range(39), ""], odor=list("anpf") * 10, type=list("ep") * 20)
    assert benchmark["run_benchmark"]([".", "mushrooms", "default", "sqlite"]) == 0
    cells = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert cells[:3] + cells[5:] == ["mushrooms", "default", "40", "0", "0e+00"]
