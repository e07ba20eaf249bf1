"""The rarer corners of Taichi's Python interface, and the departures that docs/compatibility.md lists."""

import re
import subprocess
import sys

import fieldnote as ti


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def under_alias(code):
    return python("-c", f"import fieldnote.alias; fieldnote.alias.install(); import taichi as ti\n{code}")


def test_the_version_is_the_languages_and_the_tools_show_our_own():
    assert ti.__version__ == (1, 7, 4)
    assert re.match(r"\d+\.\d+\.\d+", ti.__fieldnote_version__)
    assert python("-m", "fieldnote", "--version").split() == ["fieldnote", ti.__fieldnote_version__]
