import pytest

from earlyeval_adapter.schema import task_key


@pytest.mark.parametrize(
    ("spelling", "key"),
    [
        (" Install-Windows-3.11", "install-windows-3-11"),
        ("terminal-bench/fix-git", "fix-git"),
        ("Terminal-Bench@2.0/fix-git", "fix-git"),
        ("terminal-bench/terminal-bench-2/fix-git", "fix-git"),
        ("princeton-nlp/SWE-bench_Verified/Django__django-1", "django__django-1"),
        ("swebench:django__django-1", "django__django-1"),
        ("toolathlon/finalpool/ab-testing", "ab-testing"),
        ("swe-bench-astropy-1", "swe-bench-astropy-1"),
    ],
)
def test_spellings_of_one_task_have_one_key(spelling, key):
    assert task_key(spelling) == task_key(key) == key


def test_different_tasks_keep_different_keys():
    tasks = ["1", "HumanEval/1", "MBPP/1", "gaia/1", "python/bowling", "rust/bowling"]
    tasks += ["swe-bench/django__django-1", "swtbench/django__django-1"]
    assert len(set(map(task_key, tasks))) == len(tasks)
