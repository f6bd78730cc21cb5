import pytest
from scipy.stats import binom

from earlyeval_adapter.policy import breaker
from earlyeval_adapter.report.bounds import (
    anytime_upper,
    clean_audits_needed,
    clopper_pearson,
    wrong_stops,
)


@pytest.mark.parametrize(
    ("wrong", "total", "upper"),
    [
        (0, 16, 0.170750),
        (0, 20, 0.139108),
        (0, 50, 0.058155),
        (0, 59, 0.049508),
        (1, 100, 0.046560),
        (5, 100, 0.102253),
        (5, 200, 0.051843),
        (10, 400, 0.042037),
        (0, 0, 1),
        (3, 3, 1),
    ],
)
def test_clopper_pearson(wrong, total, upper):
    assert clopper_pearson(wrong, total) == pytest.approx(upper, abs=1e-6)


@pytest.mark.parametrize(
    ("wrong", "total", "upper"),
    [(0, 20, 0.260671), (0, 59, 0.113231), (5, 100, 0.160259), (0, 0, 1)],
)
def test_confidence_sequence(wrong, total, upper):
    assert anytime_upper(wrong, total) == pytest.approx(upper, abs=1e-6)


def test_clean_audits_needed_for_five_percent():
    assert [clean_audits_needed(0, n, 0.05) for n in (0, 100, 158, 500)] == [158, 58, 0, 0]


@pytest.mark.parametrize(("wrong", "total"), [(1, 1), (2, 30), (9, 10), (40, 100)])
def test_the_audits_needed_are_just_enough(wrong, total):
    total += clean_audits_needed(wrong, total, 0.1)
    assert anytime_upper(wrong, total) <= 0.1 < anytime_upper(wrong, total - 1)


@pytest.mark.parametrize(
    ("caught", "ends"), [(0, (0, 16)), (1, (1, 25)), (2, (2, 33)), (5, (10, 54))]
)
def test_wrong_flags_behind_the_audits(caught, ends):
    assert tuple(caught + missed for missed in wrong_stops(caught, 120, 0.2)) == ends


def test_wrong_stops_stay_within_the_stops():
    assert wrong_stops(0, 7, 0.1) == (0, 7)
    assert wrong_stops(9, 2, 0.1) == (2, 2)
    assert wrong_stops(0, 7, 0.0) == (0, 7)
    assert wrong_stops(3, 0, 0.5) == (0, 0)


@pytest.mark.parametrize("chance", [0.1, 0.2, 0.8])
def test_wrong_stops_are_covered_whatever_their_number(chance):
    for wrong in range(0, 60, 3):
        covered = 0
        for caught in range(wrong + 1):
            fewest, most = wrong_stops(caught, 120, chance)
            covered += binom.pmf(caught, wrong, chance) * (fewest <= wrong - caught <= most)
        assert covered >= 0.95


@pytest.mark.parametrize(
    ("wrong", "audits", "evidence"),
    [
        (0, 0, 1),
        (0, 20, 0.239507),
        (2, 2, 21.5625),
        (3, 10, 12.005806),
        (4, 10, 91.786496),
        (5, 20, 32.583470),
        (14, 100, 72.140845),
    ],
)
def test_the_breakers_evidence(wrong, audits, evidence):
    assert breaker.evidence(wrong, audits, 0.05) == pytest.approx(evidence, abs=1e-6)


def chance_of_ever(fires, rate, audits):
    """Exactly, for a rule that is asked after every audit."""
    quiet = {0: 1.0}
    for total in range(1, audits + 1):
        after = {
            wrong: quiet.get(wrong, 0) * (1 - rate) + quiet.get(wrong - 1, 0) * rate
            for wrong in range(min(quiet), max(quiet) + 2)
        }
        quiet = {k: p for k, p in after.items() if p > 1e-12 and not fires(k, total)}
    return 1 - sum(quiet.values())


def test_the_breaker_seldom_trips_at_its_level_however_often_it_looks():
    def trips(wrong, total):
        return breaker.evidence(wrong, total, 0.05) >= breaker.TRIP

    assert chance_of_ever(trips, 0.05, 1000) == pytest.approx(0.0328, abs=5e-5)


def test_promotion_is_seldom_wrong_however_often_it_is_checked():
    def promotes(wrong, total):
        return anytime_upper(wrong, total) <= 0.1

    assert 0 < chance_of_ever(promotes, 0.1001, 400) < 0.05
