"""Fixtures that drive the real kernel through jupyter_client."""

import re
from dataclasses import dataclass

import pytest
from fieldnote.jupyter import spec
from jupyter_client import KernelManager

TIMEOUT = 60


@dataclass
class Outcome:
    """A request's reply, and the output that it caused."""

    reply: dict
    messages: list

    def of(self, kind):
        return [message["content"] for message in self.messages if message["msg_type"] == kind]

    def stream(self, name="stdout"):
        return "".join(content["text"] for content in self.of("stream") if content["name"] == name)

    @property
    def kinds(self):
        return [message["msg_type"] for message in self.messages]

    @property
    def value(self):
        return self.of("execute_result")[0]["data"]["text/plain"]

    @property
    def traceback(self):
        return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(self.of("error")[0]["traceback"]))


class Kernel:
    def __init__(self, folder, arguments=(), **options):
        self.manager = KernelManager(kernel_name="fieldnote", **options)
        self.manager.start_kernel(cwd=folder, extra_arguments=list(arguments))
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(TIMEOUT)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def send(self, kind, content, buffers=()):
        """Sends any message on the shell channel, and returns its id."""
        message = self.client.session.msg(kind, content)
        self.client.session.send(self.client.shell_channel.socket, message, buffers=list(buffers))
        return message["msg_id"]

    def until(self, wanted):
        """The output up to the first message that is wanted."""
        messages = [self.client.get_iopub_msg(timeout=TIMEOUT)]
        while not wanted(messages[-1]):
            messages.append(self.client.get_iopub_msg(timeout=TIMEOUT))
        return messages

    def until_printed(self, text):
        return self.until(lambda message: message["msg_type"] == "stream" and text in message["content"]["text"])

    def output(self, request):
        def belongs(message):
            return message["parent_header"].get("msg_id") == request

        messages = self.until(lambda message: belongs(message) and message["content"].get("execution_state") == "idle")
        return Outcome({}, list(filter(belongs, messages)))

    def finish(self, request):
        messages = self.output(request).messages
        while (reply := self.client.get_shell_msg(timeout=TIMEOUT))["parent_header"]["msg_id"] != request:
            pass
        return Outcome(reply["content"], messages)

    def attempt(self, code, **options):
        return self.finish(self.client.execute(code, **options))

    def run(self, code, **options):
        outcome = self.attempt(code, **options)
        assert outcome.reply["status"] == "ok", "\n".join(outcome.reply["traceback"]) or outcome.reply
        return outcome


@pytest.fixture(scope="session")
def jupyter_home(tmp_path_factory):
    """Registers the kernel in a folder of its own, and keeps the user's profile and history out of the tests."""
    home = tmp_path_factory.mktemp("jupyter")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_PATH", str(home / "share" / "jupyter"))
        patch.setenv("IPYTHONDIR", str(home / "ipython"))
        patch.delenv("MPLBACKEND", raising=False)
        spec.install(str(home))
        yield home


@pytest.fixture
def start_kernel(jupyter_home, tmp_path):
    started = []

    def start(*arguments, **options):
        started.append(Kernel(tmp_path, arguments, **options))
        return started[-1]

    yield start
    for kernel in started:
        kernel.close()


@pytest.fixture(scope="module")
def kernel(jupyter_home, tmp_path_factory):
    """A kernel that a file's tests share."""
    kernel = Kernel(tmp_path_factory.mktemp("notebook"))
    yield kernel
    kernel.close()
