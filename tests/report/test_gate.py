from attrs import evolve

from earlyeval_adapter.report.gate import gate
from tests.report.records import SWEEP, audits, stops


def failures(records):
    return gate(SWEEP, records, ["failure"]).directions[0]


def test_the_audits_that_it_asks_for_lead_to_promotion():
    records = audits(20, False) + audits(1, True)
    needed = failures(records).needed
    assert failures(records + audits(needed - 1, False)).decision == "wait"
    assert failures(records + audits(needed, False)).decision == "promote"


def test_each_direction_needs_its_own_evidence():
    clean = audits(300, False)
    assert gate(SWEEP, clean).decision == "wait"
    assert gate(SWEEP, clean + audits(80, True, "success")).decision == "promote"
    found = gate(SWEEP, clean + audits(4, False, "success"))
    assert found.decision == "roll back"
    assert [d.decision for d in found.directions] == ["roll back", "promote"]


def test_two_directions_share_the_confidence():
    both = gate(SWEEP, audits(70, False)).directions[1]
    assert (both.decision, failures(audits(70, False)).decision) == ("wait", "promote")


def test_audits_with_no_outcome_count_against_either_decision():
    for pending in (audits(20, None), audits(20, None, ended=False)):
        assert failures(audits(70, False) + pending).decision == "wait"
        assert failures(audits(3, True) + pending).decision == "wait"
    assert failures(audits(3, True)).decision == "roll back"


def test_held_flags_and_those_of_another_model_or_policy_are_no_evidence():
    for other in ({"hold": "warmup"}, {"model": "m+0"}, {"policy": "shadow@1+0"}):
        found = gate(SWEEP, audits(100, False, **other))
        assert (found.directions[1].audits, found.uncounted) == (0, 100)


def test_stops_proven_wrong_are_evidence_even_with_no_audits():
    assert failures(stops(10, partial=True) + stops(10, partial=False)).decision == "roll back"
    unfinished = gate(SWEEP, stops(20, "success", partial=False)).directions[0]
    assert (unfinished.decision, unfinished.proven_wrong) == ("wait", 0)


def test_a_tripped_breaker_outlasts_later_audits():
    tripped = evolve(SWEEP, tripped="3 of 3 audited failure flags were wrong")
    assert gate(tripped, audits(300, False), ["failure"]).decision == "roll back"
