import pytest

from earlyeval_adapter.features.parse import actions_of
from earlyeval_adapter.schema import Call


@pytest.mark.parametrize(
    ("command", "actions"),
    [
        ("cd /app && sed -n '1,20p' a.py | head", "read"),
        ("grep -rn 'a > b; rm c' . 2>/dev/null | sort", "search"),
        ("# look; then decide\nls -la", "search"),
        ("cat a.py 2>&1 2>errors", "read"),
        ("sed -E -i 's/a/b/' a.py", "edit"),
        ("find . -name '*.py' | xargs perl -pi -e 's/a/b/'", "search edit"),
        ("echo 'x = 1' >> a.py", "edit"),
        ("git apply <<'P'\nrm -rf x\nP\ngit status", "edit git"),
        ("python - <<EOF\nopen('a.py', 'w').write(s)\nEOF", "script edit"),
        ("cat <<'EOF' > a.py\nf.write(1)\npytest\nEOF\npython3.12 a.py", "create script"),
        ("cat > a.py <<EOF\npytest, and the end is cut off", "create"),
        ("echo hi | sudo tee /etc/motd", "create"),
        ("PYTHONPATH=. timeout 60 python -m pytest -x | tail -5", "test"),
        ("python manage.py test app", "test"),
        ("./tests/runtests.py admin", "test"),
        ("bash run_tests.sh", "test"),
        ("cargo test --release", "test"),
        ("python latest.py", "script"),
        ("python3 -m pip install pytest", "install"),
        ("npm install && make -j4", "install run"),
        ("gcc -o a a.c && ./a &> log", "run"),
        ("echo $(cat a) done", "read"),
        ("sleep 30; tail build.log", "wait read"),
        ("", "wait"),
        ("rm -f a", "delete"),
        ("curl -s localhost | jq .", "web"),
        ("cd /app", "other"),
        ("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff", "submit"),
    ],
)
def test_shell_commands(command, actions):
    assert actions_of(Call("bash", {"command": command})) == set(actions.split())


@pytest.mark.parametrize(
    ("tool", "arguments", "action"),
    [
        # OpenHands
        ("terminal", {"command": "pytest"}, "test"),
        ("execute_bash", {"command": "", "is_input": "true"}, "wait"),
        ("run", {"command": "ls"}, "search"),
        ("file_editor", {"command": "view"}, "read"),
        ("str_replace_editor", {"command": "create"}, "create"),
        ("str_replace_editor", {"command": "undo_edit"}, "edit"),
        ("execute_ipython_cell", {"code": "1"}, "script"),
        ("task_tracker", {"command": "view"}, "think"),
        ("browser_get_state", {}, "web"),
        ("finish", {}, "submit"),
        # Terminus
        ("bash_command", {"keystrokes": "cat a\n"}, "read"),
        ("mark_task_complete", {}, "submit"),
        # Claude Code
        ("Bash", {"command": "git log"}, "git"),
        ("BashOutput", {}, "wait"),
        ("KillShell", {}, "run"),
        ("MultiEdit", {}, "edit"),
        ("Write", {}, "create"),
        ("LS", {}, "search"),
        ("TodoWrite", {}, "think"),
        ("WebSearch", {}, "web"),
        ("mcp__web_editor__read", {}, "read"),
        # Codex
        ("shell", {"command": ["bash", "-lc", "rg x"]}, "search"),
        ("shell", {"command": ["apply_patch", "*** Begin Patch"]}, "edit"),
        ("exec_command", {"cmd": "make test"}, "test"),
        ("write_stdin", {"chars": ""}, "wait"),
        ("apply_patch", {}, "edit"),
        ("update_plan", {}, "think"),
        # OpenClaw
        ("process", {"action": "poll"}, "wait"),
        # Toolathlon
        ("local-claim_done", {}, "submit"),
        ("local_python_execute", {"code": "print(1)"}, "script"),
        ("terminal_run_command", {"command": "rm a"}, "delete"),
        ("emails_send_email", {}, "create"),
        ("snowflake_write_query", {}, "create"),
        ("notion_API_post_database_query", {}, "read"),
        ("notion_API_post_page", {}, "create"),
        ("youtube_videos_searchVideos", {}, "search"),
        ("google_sheet_update_cells", {}, "edit"),
        # What models get wrong
        ("bash", {"command": {"a": 1}}, "wait"),
        ("file_editor", {"command": ["view"]}, "edit"),
        ("", {}, "other"),
    ],
)
def test_tools(tool, arguments, action):
    assert actions_of(Call(tool, arguments)) == {action}
