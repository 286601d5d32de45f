"""Running the commands and the Python that a page of the manual shows."""

import re
import shlex

from connharm.cli import demo
from tests.commands import run

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page, demo_options=()):
    """Run them in order, in the current folder, and yield Python's variables after each."""
    names = {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(block, page, "exec"), names)
            yield names
            continue
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("connharm "):
                run(*shlex.split(line, comments=True)[1:])
                yield names
            elif line.startswith("connharm-demo "):
                assert demo.main([*shlex.split(line)[1:], *demo_options]) == 0
                yield names
