import json

import pytest
from click.testing import CliRunner

from earlyeval_adapter import EarlyEvalError, Monitor, load_policy
from earlyeval_adapter.cli import main


@pytest.mark.parametrize(
    ("name", "heads", "enforce"),
    [
        ("off", (), 0),
        ("shadow", ("success", "failure"), 0),
        ("failure-only-canary", ("failure",), 0.2),
        ("failure-only", ("failure",), 0.9),
        ("dual", ("success", "failure"), 0.9),
        ("paper", ("success", "failure"), 1),
    ],
)
def test_the_named_policies(name, heads, enforce):
    policy = load_policy(name)
    assert (policy.name, policy.heads, policy.enforce) == (name, heads, enforce)
    assert policy.budget == (None if name == "paper" else 1)


def test_one_word_switches_policy_in_the_environment(monkeypatch):
    monkeypatch.setenv("EARLYEVAL_POLICY", "off")
    assert not Monitor().watching


def test_a_changed_value_changes_the_id_and_a_restated_one_does_not():
    dual = load_policy("dual")
    assert load_policy("dual", ["budget=1"]).id == dual.id
    assert load_policy("dual", ["budget=2"]).id != dual.id
    assert dual.id.startswith("dual@1+")


@pytest.mark.parametrize("text", ["failure", '["failure"]', "[failure]"])
def test_heads_can_be_set_as_a_shell_leaves_them(text):
    assert load_policy("dual", [f"heads={text}"]).heads == ("failure",)


def test_a_threshold_and_a_budget_replace_each_other():
    assert load_policy("failure-only", ["failure_threshold=0.9"]).budget is None
    assert load_policy("paper", ["budget=2"]).failure_threshold is None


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
        ("budget = 1\nfailure_threshold = 0.9", "either budget or thresholds"),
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
