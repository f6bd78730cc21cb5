"""Policies as people save them, and models that are not as we wrote them."""

import json
import random
import zipfile

import pytest

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.models.file import load_model, read_parts
from earlyeval_adapter.policy.load import load_policy
from tests.robustness.samples import samples, write

POLICY = 'format = 1\nextends = "dual"\nheads = ["failure"]\nbudget = 2.0\nenforce = 0.5\n'


@pytest.fixture
def policy(tmp_path):
    def load(text):
        (tmp_path / "mine.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policy(tmp_path / "mine.toml")

    return load


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + POLICY,
        POLICY.replace("\n", "\r\n"),
        "# für uns\n\n" + POLICY.replace("\n", "  # why\n\n\t").rstrip(),
        POLICY.replace('"', "'").replace(" = ", "="),
        POLICY.replace("2.0", "2").replace('["failure"]', '"failure"'),
        "\n".join(reversed(POLICY.splitlines())),
    ],
)
def test_a_policy_as_people_save_it_has_the_same_id(policy, text):
    assert policy(text).id == policy(POLICY).id


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("# to do\n", "empty"),
        (POLICY.replace("0.5", "0,5"), "line 5"),
        (POLICY.replace("0.5", "50"), "enforce must be a number from 0 to 1"),
        (POLICY.replace("0.5", '"0.5"'), "enforce must be"),
        (POLICY.replace("0.5", "true"), "enforce must be"),
        (POLICY.replace("0.5", "nan"), "enforce must be"),
        (POLICY.replace("0.5", "9" * 400), "too large"),
        (POLICY.replace("enforce", "Enforce"), "Did you mean enforce"),
        (POLICY.replace('"dual"', "“dual”"), "line 2"),
        (POLICY.replace('"dual"', '"duel"'), "no policy is named 'duel'"),
        (POLICY.replace('"dual"', '"mine"'), "extends itself"),
        (POLICY.replace("format = 1", "format = 2"), "format 2"),
        ("[policy]\n" + POLICY, "unknown key 'policy'"),
        (POLICY + "enforce = 1\n", "line 6"),
        (POLICY + "name = " + "[" * 5000, "nested too deeply"),
        (POLICY.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_policy_is_refused_with_its_file_and_the_cause(policy, text, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        policy(text)


@pytest.mark.parametrize(
    "setting",
    [
        "enforce",
        "=1",
        "enforce=",
        "enforce=20%",
        "enforce=1\nwarmup=0",
        "heads=1",
        "x=" + "[" * 5000,
    ],
    ids=lambda setting: setting[:20],
)
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(InputError, match="--set"):
        load_policy("shadow", [setting])


@pytest.mark.slow
def test_a_cut_off_or_altered_model_is_refused_or_is_the_same_model(model, tmp_path):
    data, chance, path = model.read_bytes(), random.Random(0), tmp_path / "damaged.model"
    same = 0
    for _ in range(1000):
        at = chance.randrange(len(data))
        for damaged in (data[:at], data[:at] + chance.randbytes(1) + data[at + 1 :]):
            path.write_bytes(damaged)
            try:
                parts = read_parts(path)
            except InputError as error:
                assert str(error).startswith(f"{path}: ")
            else:  # a byte that says nothing, such as a date
                assert parts == read_parts(model)
                same += 1
    assert same < 500


def repacked(model, path, change):
    with zipfile.ZipFile(model) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return path


def test_a_model_edited_with_a_zip_tool_is_refused(model, tmp_path):
    path = repacked(model, tmp_path / "m", lambda _, data: data.replace(b"easy-1", b"easy-x"))
    with pytest.raises(InputError, match="has been altered"):
        load_model(path)


@pytest.mark.parametrize("command", ["run", "replay", "train"])
def test_a_model_of_a_later_format_gets_one_message(command, cli, model, tmp_path):
    later = json.dumps({"format": 99, "layout": "new"})
    path = repacked(model, tmp_path / "m", lambda name, data: later if "manifest" in name else data)
    logs = write(tmp_path / "s", samples()["common"])
    words = {
        "run": ["--model", path, "--", "false"],
        "replay": [logs, "--model", path],
        "train": [logs, "--from", path, "-o", tmp_path / "new"],
    }
    assert f"{path}: format 99, but this release" in cli(command, *words[command]).stderr
