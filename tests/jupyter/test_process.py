"""Starting, interrupting and stopping the kernel."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from fieldnote.jupyter import spec
from jupyter_client import BlockingKernelClient, write_connection_file


@pytest.mark.parametrize("by_message", [False, True])
@pytest.mark.parametrize("code", ["while True: pass", "time.sleep(600)", "await asyncio.sleep(600)", "input()"])
def test_interrupt(kernel, code, by_message):
    request = kernel.client.execute(f"import asyncio, time\nkept = 7\nprint('go')\n{code}")
    kernel.until_printed("go")
    if by_message:
        kernel.client.control_channel.send(kernel.client.session.msg("interrupt_request"))
    else:
        kernel.manager.interrupt_kernel()
    assert kernel.finish(request).reply["ename"] == "KeyboardInterrupt"
    assert kernel.run("kept").value == "7"


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "signal.SIG_IGN", "print"])
def test_a_cells_interrupt_handler_ends_with_it(kernel, handler):
    kernel.run(f"import signal; signal.signal(signal.SIGINT, {handler})")
    assert kernel.attempt("signal.raise_signal(signal.SIGINT)").reply["ename"] == "KeyboardInterrupt"


def test_an_interrupt_while_idle_does_nothing(kernel):
    kernel.run("kept = 8")
    kernel.manager.interrupt_kernel()
    kernel.finish(kernel.client.kernel_info())
    assert kernel.run("kept").value == "8"


def test_interrupts_at_any_moment_leave_the_kernel_whole(kernel):
    chance = random.Random(1)
    kernel.run("import asyncio")
    for _ in range(150):
        code = chance.choice(["a = 1", "print(1); [1]", "await asyncio.sleep(0.001)", "display(1)"])
        request = kernel.client.execute(code, stop_on_error=False)
        time.sleep(chance.random() / 500)
        os.kill(kernel.manager.provisioner.pid, signal.SIGINT)
        assert kernel.finish(request).reply.get("ename") in (None, "KeyboardInterrupt")
    kernel.attempt("pass")
    assert kernel.run("await asyncio.sleep(0, 7)").value == "7"


def test_a_second_client_connects_to_a_busy_kernel_and_sees_its_output(kernel):
    request = kernel.client.execute("print(input())")
    kernel.client.get_stdin_msg(timeout=60)
    second = BlockingKernelClient()
    second.load_connection_info(kernel.manager.get_connection_info())
    second.start_channels()
    try:
        second.wait_for_ready(60)
        kernel.client.input("for both")
        assert kernel.finish(request).stream() == "for both\n"
        while (message := second.get_iopub_msg(timeout=60))["msg_type"] != "stream":
            pass
        assert message["content"]["text"].startswith("for both")
    finally:
        second.stop_channels()


def test_restart_over_ipc_forgets_variables_but_not_history(start_kernel, tmp_path):
    kernel = start_kernel(transport="ipc", ip=str(tmp_path / "k"))
    kernel.run("before_restart = 1")
    kernel.manager.restart_kernel()
    kernel.client.wait_for_ready(60)
    assert kernel.run("'before_restart' in dir()").value == "False"
    found = kernel.finish(kernel.client.history(hist_access_type="search", pattern="before_restart = *"))
    assert found.reply["history"][0][2] == "before_restart = 1"


@pytest.mark.parametrize("last_cell", ["import time; time.sleep(600)", "exit"])
def test_leaving_runs_exit_handlers(start_kernel, tmp_path, last_cell):
    kernel = start_kernel()
    kernel.client.execute("import atexit; atexit.register(open, 'left', 'w'); print('go')")
    kernel.client.execute(last_cell)
    if last_cell != "exit":
        kernel.until_printed("go")
        assert kernel.client.shutdown(reply=True, timeout=60)["content"] == {"status": "ok", "restart": False}
    assert kernel.manager.provisioner.process.wait(60) == 0
    assert (tmp_path / "left").exists()


def test_the_profile_and_arguments_configure_the_shell(start_kernel, tmp_path, monkeypatch):
    startup = tmp_path / "ipython" / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "first.py").write_text("greeting = 'hello'")
    (tmp_path / "json.py").write_text("raise SystemExit('a file beside the notebook replaced a library')")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    kernel = start_kernel("--InteractiveShell.ast_node_interactivity=last_expr_or_assign", "--unheard-of", "x.ipynb")
    assert kernel.run("a = greeting").value == "'hello'"


def test_the_kernel_does_not_outlive_its_launcher(jupyter_home, tmp_path):
    file, _ = write_connection_file(str(tmp_path / "kernel.json"), ip="127.0.0.1", key=b"secret")
    client = BlockingKernelClient()
    client.load_connection_file(file)
    launcher = subprocess.Popen(["sleep", "600"])
    command = [sys.executable, "-m", "fieldnote_launcher", "-f", file]
    process = psutil.Popen(command, env=os.environ | {"JPY_PARENT_PID": str(launcher.pid)})
    try:
        client.start_channels()
        client.kernel_info(reply=True, timeout=60)
        launcher.kill()
        process.wait(60)
        assert not process.is_running()
    finally:
        client.stop_channels()
        launcher.kill()
        launcher.wait()
        if process.is_running():
            process.kill()


def test_a_missing_connection_file_is_named(tmp_path):
    command = [sys.executable, "-m", "fieldnote_launcher", "-f", "gone.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("fieldnote: cannot use the connection file gone.json")


def test_the_wheel_holds_the_same_kernelspec():
    shipped = Path(__file__).parents[2] / "engine/python/wheel/data/share/jupyter/kernels/fieldnote/kernel.json"
    assert json.loads(shipped.read_text()) == spec.kernelspec("python")
