import json

import pytest
from click.testing import CliRunner

from earlyeval_adapter import EarlyEvalError, Monitor, load_policy
from earlyeval_adapter.cli import main


@pytest.mark.parametrize(
    "id",
    [
        "off@1+995db6a1",
        "shadow@1+c9bbada1",
        "failure-only-canary@1+4d4585db",
        "failure-only@1+084fdc9f",
        "dual@1+d3cc1809",
        "paper@2+77567777",
        "sampled@1+213dffe3",
    ],
)
def test_a_shipped_policy_keeps_its_id(id):
    """Ledgers hold these. If a policy's values have to change, raise its version."""
    assert load_policy(id.partition("@")[0]).id == id


def test_a_later_key_changes_an_id_only_when_it_is_used():
    dual = load_policy("dual")
    assert not {"no_steps", "spend"} & dual.values().keys()
    assert load_policy("dual", ["no_steps=judge"]).id == dual.id
    assert load_policy("dual", ["no_steps=finish"]).id != dual.id


def test_shadow_canary_and_full_use_share_a_rule():
    [rule] = {load_policy(name).rule for name in ("shadow", "failure-only-canary", "dual")}
    assert load_policy("dual", ["min_step=5"]).rule != rule


def test_one_word_switches_policy_in_the_environment(monkeypatch):
    monkeypatch.setenv("EARLYEVAL_POLICY", "off")
    assert not Monitor().watching


def test_a_changed_value_changes_the_id_and_a_restated_one_does_not():
    dual = load_policy("dual")
    assert load_policy("dual", ["budget=1"]).id == dual.id
    assert load_policy("dual", ["budget=2"]).id != dual.id


@pytest.mark.parametrize("text", ["failure", '["failure"]', "[failure]"])
def test_heads_can_be_set_as_a_shell_leaves_them(text):
    assert load_policy("dual", [f"heads={text}"]).heads == ("failure",)


def test_thresholds_a_budget_and_a_spend_replace_each_other():
    assert load_policy("failure-only", ["failure_threshold=0.9"]).budget is None
    assert load_policy("paper", ["budget=2"]).failure_threshold is None
    assert load_policy("sampled", ["budget=2"]).spend is None


@pytest.mark.parametrize(("base", "enforce"), [("failure-only-canary", 1), ("shadow", 0)])
def test_a_spend_is_enforced_in_full_or_not_at_all(base, enforce):
    policy = load_policy(base, ["spend=0.3"])
    assert (policy.budget, policy.enforce) == (None, enforce)


def test_a_policy_extends_one_beside_it_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "base.toml").write_text("min_step = 9")
    (tmp_path / "mine.toml").write_text('extends = "base"')
    monkeypatch.chdir(tmp_path)
    assert load_policy("mine.toml").min_step == 9


def test_own_policies_extend_ours_and_are_found_by_name(tmp_path, monkeypatch):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/late.toml").write_text('extends = "dual"\nmin_step = 9\nversion = 4')
    (tmp_path / "later.toml").write_text('extends = "late"\nconsecutive = 2')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EARLYEVAL_POLICY_PATH", str(tmp_path))
    policy = load_policy("later")
    assert (policy.name, policy.version) == ("later", 1)
    assert (policy.min_step, policy.consecutive, policy.enforce) == (9, 2, 0.9)
    listed = json.loads(CliRunner().invoke(main, ["policies", "--json"]).stdout)["policies"]
    assert {"late", "later", "dual"} <= {row["name"] for row in listed}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("min_steps = 3", "unknown key 'min_steps'. Did you mean min_step?"),
        ("enforce = 20", "enforce must be a number from 0 to 1, not 20"),
        ("min_step = true", "min_step must be a whole number"),
        ('heads = ["fail"]', "heads must be a list"),
        ("budget = 1\nfailure_threshold = 0.9", "only one of spend, budget and thresholds"),
        ("spend = 0", "spend must be above 0"),
        ('extends = "sampled"\nenforce = 0.2', "with spend, enforce must be 0 or 1"),
        ('extends = "dual"\nfailure_threshold = 0.9', "needs success_threshold"),
        ("format = 2", "this release reads format 1"),
        ('extends = "bad.toml"', "extends itself"),
    ],
)
def test_a_bad_policy_names_file_and_cause(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(EarlyEvalError) as raised:
        load_policy(tmp_path / "bad.toml")
    assert "bad.toml" in str(raised.value)
    assert cause in str(raised.value)
