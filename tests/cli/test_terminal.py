import os
from pathlib import Path

from tests.cli.support import ORDER, cli, offered, records, terminal

CTRL_C, CTRL_D = "\x03", "\x04"


def test_resume_prompts_until_each_answer_is_accepted():
    paused = cli("run", "flows.py:order", *ORDER, "--thread", "t", code=3)
    with terminal(*offered(paused.stderr)) as user:
        user.expect("amount: 5")
        for prompt, keys in [("[y/n]: ", "perhaps\n"), ("[y/n]: ", "\n"), ("[y/n]: ", "y\n"), ("[text]: ", "très\n")]:
            user.expect(prompt)
            user.type(keys)
        assert user.finish() == 0
    assert "Type y or n." in user.text
    assert records("show", "t")[0]["state"]["log"] == ["drafted", "True 'très'"]


def test_leaving_a_prompt_leaves_the_thread_paused():
    cli("run", "flows.py:order", *ORDER, "--thread", "t", code=3)
    for key, code in [(CTRL_D, 3), (CTRL_C, 130)]:
        with terminal("resume", "flows.py:order", "t") as user:
            user.expect("[y/n]: ")
            user.type(key)
            assert user.finish() == code
        assert offered(user.text) == ["resume", "flows.py:order", "--thread", "t"]
        assert records("threads")[0]["status"] == "paused"


def test_a_run_that_is_not_stored_asks_at_once():
    with terminal("run", "flows.py:held", *ORDER) as user:
        user.expect("[Enter goes on]: ")
        user.type("\n")
        assert user.finish() == 0
    assert "2 same" in user.text and os.listdir() == ["flows.py"]


def test_ctrl_c_leaves_a_thread_that_resumes():
    with terminal("run", "flows.py:gated", *ORDER, "--thread", "t") as user:
        user.expect("at the gate")
        user.type(CTRL_C)
        assert user.finish() == 130
    assert "Traceback" not in user.text and '\x1b[32m+ log[0]: "drafted"' in user.raw
    Path("open").touch()
    assert records(*offered(user.text))[-1]["state"]["log"] == ["drafted", "passed"]


def test_a_second_ctrl_c_quits_a_node_that_will_not_stop():
    with terminal("run", "flows.py:hogging", *ORDER, "--thread", "t") as user:
        user.expect("hogging\n")
        user.type(CTRL_C)
        user.expect("Ctrl-C again")
        user.type(CTRL_C)
        assert user.finish() == 130
    assert offered(user.text)[0] == "resume"
    assert [records("show", "t")[0][key] for key in ("status", "next")] == ["stopped", ["hog"]]


def test_tokens_and_the_running_node_show_before_the_turn_ends():
    with terminal("run", "flows.py:speaking", env={"NO_COLOR": "1"}) as user:
        user.expect("half a sentence")
        user.expect(" s  speak_and_wait")
        Path("open").touch()
        assert user.finish() == 0
    assert "\x1b[0m" not in user.raw


def test_no_escape_or_markup_in_the_users_text_is_obeyed():
    thread = "[red]\x9b2J"
    for arguments, code in [
        (["run", "flows.py:nasty", "--full", "--thread", thread], 3),
        (["show", thread], 0),
        (["history", thread], 0),
        (["threads"], 0),
        (["run", "flows.py:failing", *ORDER], 1),
        (["threads", "[red]\x1b[2J"], 2),
    ]:
        with terminal(*arguments) as user:
            assert user.finish() == code
        assert "red]" in user.text
        assert not set(user.text) & set("\x1b\x07\x9b\u202e"), user.text
