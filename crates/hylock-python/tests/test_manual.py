"""The examples of docs/python.md, in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import hylock

PAGE = (Path(__file__).parents[3] / "docs/python.md").read_text()


def test_the_examples_run(rig):
    program = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", program], text=True)
    assert re.fullmatch(r"\d+ False\n" + "run 1\n" + "b'1'\n" + "done\n", output)


def test_the_page_names_the_whole_api():
    names = [*hylock.__all__, *vars(hylock.Lock), *vars(hylock.Space)]
    names = [name.removesuffix("_async") for name in names if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", PAGE)] == []
