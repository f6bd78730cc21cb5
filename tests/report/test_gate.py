from attrs import evolve

from earlyeval_adapter.policy.budget import TRIP, evidence
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.report.gate import gate, gate_lines, rules_out
from earlyeval_adapter.report.sweep import summarise
from tests.report.records import SWEEP, audits, runs, sampled, stops


def job(records, policy="dual", **values):
    policy = load_policy(policy)
    sweep = evolve(SWEEP, policy=policy.values(), **values)
    own = {"sweep": sweep.id, "policy": policy.id, "rule": policy.rule, "model": sweep.model}
    return summarise(sweep, [evolve(run, **own) for run in records])


def failures(records):
    return gate([job(records)], ["failure"]).directions[0]


def test_the_audits_that_it_asks_for_lead_to_promotion():
    records = audits(20, False) + audits(1, True)
    needed = failures(records).needed
    almost, enough = (failures(records + audits(n, False)) for n in (needed - 1, needed))
    assert (almost.decision, enough.decision) == ("wait", "promote")
    assert enough.upper <= 10 < almost.upper


def test_each_direction_needs_its_own_evidence():
    clean = audits(300, False)
    assert gate([job(clean)]).decision == "wait"
    assert gate([job(clean + audits(50, True, "success"))]).decision == "promote"
    found = gate([job(clean + audits(4, False, "success"))])
    assert [found.decision, *(d.decision for d in found.directions)] == ["roll back"] * 2 + [
        "promote"
    ]


def test_evidence_is_kept_from_shadow_through_canary_to_full_use():
    nights = [
        job(audits(20, False, q=1) + runs(9, True), "shadow", id="1"),
        job(audits(25, False, q=0.8), "failure-only-canary", id="2"),
        job(stops(20) + audits(2, False), "failure-only", id="3"),
    ]
    assert gate(nights[1:2]).decision == "wait"
    assert gate(nights[:2]).decision == gate(nights).decision == "promote"
    found = gate(nights)
    assert (found.jobs, found.tasks, found.directions[0].audits) == (3, 76, 47)


def test_a_promotion_stands_until_the_evidence_calls_for_rolling_back():
    promoted = job(audits(39, False), "failure-only-canary", id="1")
    for wrong, decision in ((2, "promote"), (14, "roll back")):
        assert gate([promoted, job(audits(wrong, True), "failure-only")]).decision == decision


def test_held_flags_errors_and_those_of_another_model_or_rule_are_no_evidence():
    earlier = [job(audits(10, True), model="m+0", id="1"), job(audits(10, True), "paper", id="2")]
    latest = job(audits(10, True, hold="warmup") + audits(10, False, error=True))
    found = gate([*earlier, latest], ["failure"])
    assert (found.directions[0].audits, found.uncounted, found.jobs) == (0, 40, 1)


def test_audits_still_to_be_graded_count_against_either_decision_until_they_are_lost():
    for pending in (audits(20, None), audits(20, None, ended=False)):
        assert failures(audits(50, False) + pending).decision == "wait"
        assert failures(audits(3, True) + pending).decision == "wait"
        nights = [job(pending, id="earlier"), job(audits(50, False))]
        assert gate(nights, ["failure"]).decision == "promote"
    assert failures(audits(50, False) + audits(20, None, started=1)).decision == "promote"
    assert failures(audits(3, True)).decision == "roll back"


def test_stops_proven_wrong_are_evidence_even_with_no_audits():
    assert failures(stops(10, partial=True) + stops(10, partial=False)).decision == "roll back"
    unfinished = gate([job(stops(20, "success", partial=False))]).directions[0]
    assert (unfinished.decision, unfinished.proven_wrong) == ("wait", 0)


def test_a_breaker_that_tripped_in_the_latest_job_outweighs_a_good_history():
    nights = [job(audits(300, False), id="1"), job(audits(3, True), tripped="3 of 3 were wrong")]
    assert gate(nights, ["failure"]).decision == "roll back"


def test_sampling_has_nothing_to_promote():
    found = gate([job(sampled(5, True), "sampled")])
    assert found.decision == "promote"
    assert next(gate_lines(found)).startswith("Nothing to promote")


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


def test_neither_decision_is_often_wrong_however_often_it_is_checked():
    assert 0.02 < chance_of_ever(lambda k, n: rules_out(0.1, k, n), 0.1, 600) < 0.05
    assert 0.02 < chance_of_ever(lambda k, n: evidence(k, n, 0.1) >= TRIP, 0.1, 600) < 0.05
