import re

from earlyeval_adapter.report import charts


def test_a_trace_visits_each_steps_score():
    start, moves = charts.trace([0.5, 0.5, 0.5, 0.999, 0.001]).split("l")
    assert start == "M0 50"
    assert [int(n) for n in re.findall(r"-?\d+", moves)] == [3, 0, 1, -50, 1, 100]


def test_a_frontier_is_drawn_without_interpolation():
    x, _, series = charts.tradeoff({"model": [(1.5, 50), (2, 40), (9, 90)]}, (1, 20))
    assert series[0].line == [(0, 0), (1.5, 0), (1.5, 50), (3, 50)]
    assert x.place(1.5, 420) == 210
