import re

from earlyeval_adapter.report import charts


def test_a_trace_visits_each_steps_score():
    start, moves = charts.trace([0.5, 0.5, 0.5, 0.999, 0.001]).split("l")
    assert start == "M0 50"
    assert [int(n) for n in re.findall(r"-?\d+", moves)] == [3, 0, 1, -50, 1, 100]


def test_a_frontier_is_drawn_without_interpolation():
    plot = charts.tradeoff({"model": [(1.5, 50), (2, 40), (9, 90)]}, (1, 20))
    assert plot.series[0].path == "M0,230 210,230 210,0 420,0"
