import pytest

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.outcomes import read_table
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.schema import Run, task_key

EXPECTED = [("a", "t-1", True), ("a", "t-1", False), ("b", "u", True)]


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
        "Model,Instance ID,reward\na,t-1,1.0\na,t-1,0.0\na,t-1,\nb,u,1\n",
        "model,agent,task_name,passed\nm,a,t-1,1\nm,a,t-1,0\nm,b,u,1\n",
        pytest.param(
            f"agent,task,resolved,log\na,t-1,1,{'x' * 200_000}\na,t-1,0\nb,u,1\n", id="long cell"
        ),
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, text):
    graded = [run for run in read_table(table(tmp_path, text)) if run.resolved is not None]
    assert [(run.agent, task_key(run.task), run.resolved) for run in graded] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "csv: needs a header"),
        ("agent,task,score\na,t,1\n", "csv: needs a header"),
        ("agent,task,resolved\n", "csv: has a header but no outcomes"),
        ("agent,task,resolved,Resolved\na,t,1,0\n", "csv:1: has two columns named resolved"),
        ("\nagent,task,resolved\na,t,1\na,t,0.5\n", "csv:4: resolved is '0.5'"),
        ("agent,task,resolved\na,t,0,5\n", "csv:2: has more cells"),
        ("agent,task,resolved,cost\na,t,1,-2\n", "csv:2: cost is '-2'"),
        ("agent;task;resolved;cost\na;t;1;1,234\n", "csv:2: cost is '1,234'"),
        ("agent,task,resolved,cost\na,t,1,inf\n", "csv:2: cost is 'inf'"),
        ("agent,task,resolved,steps\na,t,1,2.5\n", "csv:2: steps is '2.5'"),
        ('agent,task,resolved,note\na,t,1,"open\na,u,0,\n', "csv:3: a stray quote"),
        ("agent,task,resolved\n,t,1\n", "csv:2: agent is empty"),
        ("agent,task,resolved\na,t,1\n".encode("utf-16"), "csv: not UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(table(tmp_path, content))


def test_a_table_is_a_sweep_for_each_agent(tmp_path):
    rows = "run,agent,task,resolved,cost,seconds,steps\n7.0,org/a,t,1,$0.5,30,4\n,b,t,,,NA,\n"
    table(tmp_path, rows)
    (tmp_path / "prices.csv").write_text("model,price\na,3\n")
    sweeps = read_sweeps([tmp_path], lambda run: run)
    first = {"task": "t", "run": "7", "resolved": True, "cost": 0.5, "seconds": 30, "step_count": 4}
    assert {sweep.name: [run for run, _ in sweep.runs] for sweep in sweeps} == {
        "org/a": [Run(sweep="org/a", agent="org/a", **first)],
        "b": [Run(sweep="b", agent="b", task="t", run="outcomes-3")],
    }


def test_tables_that_share_an_agent_and_task_keep_every_attempt(tmp_path):
    for name in ("may", "june"):
        (tmp_path / f"{name}.csv").write_text("run,agent,task,resolved\n1,a,t,1\n1,a,t,0\n")
    [sweep] = read_sweeps([tmp_path], lambda run: None)
    assert [run.run for run, _ in sweep.runs] == ["1", "1#2", "1#3", "1#4"]
    assert not sweep.skipped


def test_labels_need_no_agent(tmp_path):
    [run] = read_table(table(tmp_path, "task,resolved\nt,1\n"), needs_agent=False)
    assert (run.task, run.resolved) == ("t", True)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read_table(tmp_path / "gone.csv")


def test_the_leaderboard_tables_are_read(corpus):
    for name, agents in {"terminal-bench-2": 54, "swe-bench-verified": 163}.items():
        assert len({run.agent for run in read_table(corpus / f"outcomes/{name}.csv")}) == agents
