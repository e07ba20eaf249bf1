"""Jupyter's own test suite for kernels."""

import jupyter_kernel_test
import pytest


@pytest.mark.usefixtures("jupyter_home")
class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name = "fieldnote"
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('trouble', file=sys.stderr)"
    completion_samples = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples = ["1", "print('a')", "def f(x):\n    return x\n\n"]
    incomplete_code_samples = ["print('''a", "def f(x):\n    x += 1"]
    invalid_code_samples = ["import = 7q"]
    code_page_something = "zip?"
    code_generate_error = "raise ValueError('no')"
    code_execute_result = [{"code": "6 * 7", "result": "42"}, {"code": "[n * n for n in (1, 2)]", "result": "[1, 4]"}]
    code_display_data = [{"code": "from IPython.display import HTML; display(HTML('<b>a</b>'))", "mime": "text/html"}]
    code_history_pattern = "6 ? 7*"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"


@pytest.mark.usefixtures("jupyter_home")
class TestWelcome(jupyter_kernel_test.IopubWelcomeTests):
    kernel_name = "fieldnote"
    support_iopub_welcome = True
