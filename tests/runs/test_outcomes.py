import pytest

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.outcomes import read_outcomes

EXPECTED = {"a": {"t-1": (1, 2)}, "b": {"u": (1, 1)}}


def table(tmp_path, content):
    path = tmp_path / "outcomes.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "agent,task,resolved\na,t-1,1\nA,t-1,0\nb,u,1E+00",
        "\ufeffAgent;TASK;Resolved\r\na;t-1;TRUE\r\n;;\r\na;t-1;0,0\r\n\r\nb;u;1,00\r\n",
        "resolved\tnote\ttask\tagent\nyes\tx, y; z\tt-1\ta\nNo\t\tt-1\ta\n1.0\t\tu\tb\n",
        'Results, May\n\nagent, "task" , resolved,\na, "t-1", 1,\na , t-1 ,0\nb,u,passed,,\n',
        "agent,task,resolved\na,terminal-bench/t.1,1\nagent,task,resolved\na,t-1,0\nb,u,1\n",
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, text):
    assert read_outcomes(table(tmp_path, text)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "csv: needs a header"),
        ("agent,task,score\na,t,1\n", "csv: needs a header"),
        ("agent,task,resolved\n", "csv: has a header but no outcomes"),
        ("agent,task,resolved,Resolved\na,t,1,0\n", "csv:1: has two columns named resolved"),
        ("\nagent,task,resolved\na,t,1\na,t,0.5\n", "csv:4: resolved is '0.5'"),
        ("agent,task,resolved\na,t,0,5\n", "csv:2: has more cells"),
        ("agent,task,resolved\na,t\n", "csv:2: resolved is empty"),
        ("agent,task,resolved\n,t,1\n", "csv:2: agent is empty"),
        ("agent,task,resolved\na,t,1\n".encode("utf-16"), "csv: not UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_outcomes(table(tmp_path, content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read_outcomes(tmp_path / "gone.csv")


def test_the_leaderboard_tables_are_read(corpus):
    assert len(read_outcomes(corpus / "outcomes/terminal-bench-2.csv")) == 54
    assert len(read_outcomes(corpus / "outcomes/swe-bench-verified.csv")) == 163
