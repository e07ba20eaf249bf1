"""Running cells: output, errors, input, asyncio and magics."""

import pytest


def test_a_cell_is_framed_by_busy_and_idle(kernel):
    outcome = kernel.run("print('a'); display(2); print('b'); 3")
    assert outcome.kinds == ["status", "execute_input", "stream", "display_data", "stream", "execute_result", "status"]
    counts = [outcome.of(kind)[0]["execution_count"] for kind in ("execute_input", "execute_result")]
    assert counts == [outcome.reply["execution_count"]] * 2


def test_a_silent_cell_is_not_counted_and_evaluates_user_expressions(kernel):
    count = kernel.run("a = 6").reply["execution_count"]
    outcome = kernel.run("a", silent=True, user_expressions={"good": "a * 7", "bad": "1 / 0"})
    assert outcome.kinds == ["status", "status"]
    assert outcome.reply["execution_count"] == count
    assert outcome.reply["user_expressions"]["good"]["data"] == {"text/plain": "42"}
    assert outcome.reply["user_expressions"]["bad"]["ename"] == "ZeroDivisionError"


def test_a_silent_cell_shows_nothing_but_reports_its_error(kernel):
    outcome = kernel.attempt("print(1); display(2); 1 / 0", silent=True)
    assert (outcome.kinds, outcome.reply["ename"]) == (["status", "status"], "ZeroDivisionError")


@pytest.mark.parametrize(("code", "store_history"), [("1", False), (" ", True)])
def test_a_cell_with_no_history_leaves_the_counter(kernel, code, store_history):
    count = kernel.run("pass").reply["execution_count"]
    outcome = kernel.run(code, store_history=store_history)
    assert outcome.of("execute_input")[0]["execution_count"] == outcome.reply["execution_count"] == count


@pytest.mark.parametrize(
    "data", ["{'image/png': bytes(1 << 30)}", "{'application/json': itertools.repeat('a' * 2**26)}"]
)
def test_a_message_past_the_limit_is_refused(kernel, data):
    outcome = kernel.attempt(f"import itertools; display({data}, raw=True)")
    assert "at most 512 MiB" in outcome.reply["evalue"]


def test_taichi_is_fieldnote(kernel):
    assert kernel.run("import taichi, fieldnote; taichi is fieldnote").value == "True"


@pytest.mark.parametrize("magic", ["", "%%time\n", "%%timeit -n1 -r1\n", "%%capture\n"])
def test_source_and_cell_are_known_wherever_a_function_is_defined(kernel, magic):
    kernel.run("import inspect; from fieldnote import cells; seen = []")
    code = "pass\ndef f():\n    return 'here'\n"
    code += "seen.append((inspect.getsource(f), cells.label(f.__code__.co_filename), cells.current()))"
    count = kernel.run(magic + code).reply["execution_count"]
    assert kernel.run("seen[0]").value == repr(("def f():\n    return 'here'\n", f"cell {count}", count))


@pytest.mark.parametrize("first", ["pass", "%%time", "%%timeit"])
def test_a_traceback_shows_the_cell_and_line_and_no_machinery(kernel, first):
    outcome = kernel.attempt(f"{first}\nb = 0\n1 / b")
    assert (outcome.reply["ename"], outcome.reply["evalue"]) == ("ZeroDivisionError", "division by zero")
    assert f"Cell In[{outcome.reply['execution_count']}], line 3" in outcome.traceback
    assert "IPython" not in outcome.traceback and "fieldnote" not in outcome.traceback


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("def f(:", "SyntaxError"),
        ("if 1:\n    a = 1\n  b = 2", "IndentationError"),
        ("raise ExceptionGroup('two', [ValueError(1), KeyError(2)])", "ExceptionGroup"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def f(): f()\nf()", "RecursionError"),
        ("display({'application/json': {'a': object()}}, raw=True)", "ValueError"),
        ("loop = []; loop.append(loop); display({'application/json': loop}, raw=True)", "ValueError"),
    ],
)
def test_every_failure_is_one_error_and_the_kernel_lives(kernel, code, name):
    outcome = kernel.attempt(code)
    assert [error["ename"] for error in outcome.of("error")] == [outcome.reply["ename"]] == [name]
    assert not outcome.of("stream")
    assert kernel.run("1 + 1").value == "2"


def test_an_unknown_magic_fails_the_cell(kernel):
    assert kernel.attempt("%no_such_magic").reply["ename"] == "UsageError"


def test_a_cell_can_end_early_and_successfully(kernel):
    outcome = kernel.run("from fieldnote.cells import Finished\nprint('a')\nraise Finished\nprint('b')")
    assert outcome.kinds == ["status", "execute_input", "stream", "status"]
    assert outcome.stream() == "a\n"


@pytest.mark.parametrize(("stop", "status"), [(True, "aborted"), (False, "ok")])
def test_an_error_aborts_the_queue(kernel, stop, status):
    failing = kernel.client.execute("import time; time.sleep(0.3); 1 / 0", stop_on_error=stop)
    queued = [kernel.client.execute("2") for _ in range(3)]
    assert [kernel.finish(request).reply["status"] for request in [failing, *queued]] == ["error"] + [status] * 3
    assert kernel.run("3").value == "3"


def test_displays_are_updated_and_cleared(kernel):
    outcome = kernel.run(
        "from IPython.display import clear_output\ndisplay(1, display_id='d').update(2)\nclear_output(wait=True)"
    )
    update = {"data": {"text/plain": "2"}, "metadata": {}, "transient": {"display_id": "d"}}
    assert outcome.of("update_display_data") == [update]
    assert outcome.of("clear_output") == [{"wait": True}]


def test_values_beyond_json_are_converted(kernel):
    value = "[np.float32(0.5), np.arange(2), np.True_, float('nan'), datetime.date(2020, 1, 2), {1: (2,)}, 2**70, b'a']"
    outcome = kernel.run(f"import datetime, numpy as np; display({{'application/json': {value}}}, raw=True)")
    expected = [0.5, [0, 1], True, None, "2020-01-02", {"1": [2]}, 2**70, "YQ=="]
    assert outcome.of("display_data")[0]["data"]["application/json"] == expected


def test_output_from_every_source_reaches_the_cell_in_order(kernel):
    outcome = kernel.run(r"""
import ctypes, multiprocessing, os, subprocess, sys, threading
print('python')
os.system('echo system; echo trouble >&2')
thread = threading.Thread(target=print, args=['thread']); thread.start(); thread.join()
child = multiprocessing.get_context('fork').Process(target=print, args=['fork']); child.start(); child.join()
subprocess.run(['echo', 'subprocess'], stdout=sys.stdout)
os.write(1, b'\xc3'); print(end=''); os.write(1, b'\xa9\n')
!echo bang
ctypes.CDLL(None).printf(b'c')
""")
    assert outcome.stream().split() == ["python", "system", "thread", "fork", "subprocess", "é", "bang", "c"]
    assert outcome.stream("stderr") == "trouble\n"


def test_the_standard_streams_can_be_wrapped_again_and_again(start_kernel):
    kernel = start_kernel()
    for buffer in ("detach()", "buffer", "buffer"):
        code = f"import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.{buffer}, encoding='utf-8'); print('é')"
        assert kernel.run(code).stream() == "é\n"


def test_a_flood_of_lines_arrives_whole(kernel):
    outcome = kernel.run("for i in range(100_000): print(i, flush=True)")
    assert outcome.stream().split() == [str(i) for i in range(100_000)]


def test_a_flood_of_displays_arrives_whole(kernel):
    outcome = kernel.run("for i in range(10_000): display({'text/plain': str(i)}, raw=True)")
    assert [each["data"]["text/plain"] for each in outcome.of("display_data")] == [str(i) for i in range(10_000)]


@pytest.mark.parametrize(("call", "password"), [("input", False), ("getpass.getpass", True)])
def test_input(kernel, call, password):
    request = kernel.client.execute(f"import getpass; {call}('name? ')")
    assert kernel.client.get_stdin_msg(timeout=60)["content"] == {"prompt": "name? ", "password": password}
    kernel.client.input("Ada")
    assert kernel.finish(request).value == "'Ada'"


def test_input_fails_when_nobody_is_there(kernel):
    assert kernel.attempt("input()", allow_stdin=False).reply["ename"] == "StdinNotImplementedError"


def test_debug_sees_the_failed_frame(kernel):
    kernel.attempt("def f(secret): 1 / 0\nf(1234 + 1)")
    request = kernel.client.execute("%debug")
    for command in ("p secret * 2", "q"):
        kernel.client.get_stdin_msg(timeout=60)
        kernel.client.input(command)
    assert "2470" in kernel.finish(request).stream()


def test_await_at_the_top_level(kernel):
    kernel.run("import asyncio, numpy as np\nawait asyncio.sleep(0)\nnp.set_printoptions(precision=2)")
    assert kernel.run("await asyncio.sleep(0, np.array([1 / 3]))").value == "array([0.33])"


def test_a_task_runs_between_cells_and_prints_to_its_own(kernel):
    code = "import asyncio\ngo = asyncio.Event()\nasync def later(): await go.wait(); print('late')\n"
    request = kernel.client.execute(code + "task = asyncio.create_task(later())")
    kernel.finish(request)
    kernel.client.execute("go.set()")
    assert kernel.until_printed("late")[-1]["parent_header"]["msg_id"] == request


def test_files_and_reset(kernel):
    kernel.run("%%writefile beside.py\nanswer = 42")
    assert kernel.run("from beside import answer; answer").value == "42"
    assert kernel.run("%load beside.py").reply["payload"][0]["text"].endswith("answer = 42\n")
    kernel.run("%reset -f")
    assert kernel.attempt("answer").reply["ename"] == "NameError"


def test_ipython_syntax_inside_python(kernel):
    assert kernel.run("if True:\n    found = !echo a\nfound").value == "['a']"
    assert kernel.run("mode = \\\n  %xmode Context\n7 % 4").value == "3"
    assert not kernel.run("7;  # quiet").of("execute_result")


def test_pip_and_shell_cells(kernel):
    assert kernel.run("%pip --version").stream().startswith("pip ")
    assert kernel.run("%%bash\necho $((6 * 7))").stream() == "42\n"


def test_the_magics_that_stand_for_a_terminals_commands(kernel):
    kernel.run("%%writefile 'a note.txt'\nsome text")
    for magic in ("less", "more"):
        assert kernel.run(f"%{magic} 'a note.txt'").reply["payload"][0]["data"] == {"text/plain": "some text\n"}
    assert kernel.run("%man no-such-page").reply["payload"][0]["source"] == "page"
    assert kernel.run("%clear").of("clear_output")
    assert kernel.manager.connection_file in kernel.run("%connect_info").stream()
