import re

from pytest import approx

from earlyeval_adapter.report import charts, curves
from tests.report.records import audits, runs, stops


def test_a_trace_visits_each_steps_score():
    start, moves = charts.trace([0.5, 0.5, 0.5, 0.999, 0.001]).split("l")
    assert start == "M0 50"
    assert [int(n) for n in re.findall(r"-?\d+", moves)] == [3, 0, 1, -50, 1, 100]


def test_a_frontier_is_drawn_without_interpolation():
    plot = charts.tradeoff({("model", ""): [(1.5, 50), (2, 40), (9, 90)]}, (1, 20), "")
    assert plot.series[0].path == "M0,230 210,230 210,0 420,0"


def test_an_audit_stands_in_for_its_stops_on_the_curves():
    records = runs(50, True, steps=10) + stops(40) + audits(9, False) + audits(1, True)
    flags, caps = curves.tradeoffs(records)
    assert flags[-1] == approx((5, 50))
    assert max(caps) == approx((5, 100 / 3))
    assert curves.tradeoffs(records + stops(1, chance=0)) is None
    assert curves.calibration(records) == {"failure": [approx((98, 90, 10))]}
