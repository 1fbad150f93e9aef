import io
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

from landtrace import progress
from landtrace.progress import quietly, say, task


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_remarks_go_to_stderr_word_for_word(capsys):
    say("[bold]roofs[/] :smile:")
    assert capsys.readouterr() == ("", "[bold]roofs[/] :smile:\n")


def test_control_characters_cannot_drive_the_terminal(capsys):
    say("a\x1b[2Jé")
    assert capsys.readouterr().err == "a\\x1b[2Jé\n"


def test_an_inner_block_cannot_undo_quiet(capsys):
    with quietly(True), quietly(False), task("Predicting", 2) as advance:
        advance()
        say("hidden")
    say("shown")
    assert capsys.readouterr() == ("", "shown\n")


def test_a_log_gets_a_line_every_interval_from_any_thread(capsys):
    seconds = itertools.chain([0], [1] * 49, itertools.repeat(progress.LOG_INTERVAL_S))
    advance = progress._log("Fitting", 100, lambda: next(seconds))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: advance(note="loss 0.5"), range(100)))
    assert capsys.readouterr().err == "Fitting\nFitting: 50% loss 0.5\n"


def test_nested_bars_on_a_terminal_show_markup_as_text(monkeypatch, capsys):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with task("[/outer]", 2) as advance:
        advance(note="[/note]")
        with task("inner"):
            say("[/remark]")
    assert all(text in terminal.getvalue() for text in ("[/outer]", "[/note]", "[/remark]"))
    assert capsys.readouterr().out == ""


def test_a_program_with_no_stderr_shows_nothing(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", None)
    with task("Predicting", 1) as advance:
        advance()
        say("hidden")
    assert capsys.readouterr().out == ""
