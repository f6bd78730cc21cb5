"""Settings in `earlyeval.toml` and `pyproject.toml`."""

import pytest

from earlyeval_adapter import EarlyEvalError, load_policy
from earlyeval_adapter.settings import setting


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file of a project, whose subfolder is the working folder."""
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")

    return write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("earlyeval.toml", '\ufeffpolicy = " dual "\r\n'),
        ("earlyeval.toml", '[tool.earlyeval]\npolicy = "dual"'),
        ("pyproject.toml", '[project]\nname = "x"\n[tool.earlyeval]\npolicy = "dual"'),
    ],
)
def test_the_nearest_file_that_is_about_us_is_read_and_a_variable_wins(
    write, monkeypatch, name, text
):
    write(name, text)
    write("sub/pyproject.toml", "not TOML")
    write("dual", "a file that happens to have the policy's name")
    assert setting("policy") == "dual"
    monkeypatch.setenv("EARLYEVAL_POLICY", "off")
    assert setting("policy") == "off"


def test_paths_are_from_the_file_even_where_the_working_folder_has_the_name(write, tmp_path):
    write("earlyeval.toml", 'policy = "a.toml"\nmodel = "a.model"\npolicy-path = "x:y"')
    write("sub/a.toml", "min_step = 9")
    assert setting("policy") == str(tmp_path / "a.toml")
    assert setting("model") == str(tmp_path / "a.model")
    assert setting("policy_path") == f"{tmp_path / 'x'}:{tmp_path / 'y'}"


def test_the_projects_own_policies_are_found_from_a_subfolder(write):
    write("earlyeval.toml", 'policy = "late"')
    write("policies/late.toml", "min_step = 9")
    assert load_policy(setting("policy")).min_step == 9


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("earlyeval.toml", 'polcy = "dual"', "unknown key 'polcy'"),
        ("earlyeval.toml", "series = 7", "series must be text"),
        ("earlyeval.toml", "policy = dual", "line 1"),
        ("earlyeval.toml", 'sweep = "a"\nseries = "b"', "the same setting"),
        ("earlyeval.toml", 'policy = "off"\n[tool.earlyeval]\nmodel = "m"', "unknown key 'tool'"),
        ("pyproject.toml", '[tool.earlyeval-adapter]\npolicy = "off"', "is not read"),
        ("pyproject.toml", '[tool.EarlyEval]\npolicy = "off"', "is not read"),
        ("pyproject.toml", '[earlyeval]\npolicy = "off"', "is not read"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(write, name, text, cause):
    write(name, text)
    with pytest.raises(EarlyEvalError, match=f"{name}: .*{cause}"):
        setting("policy")
