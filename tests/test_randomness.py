import subprocess
import sys

from callstep.randomness import random_bytes


def test_no_value_comes_twice():
    assert len({random_bytes() for _ in range(2000)}) == 2000


def test_a_forked_child_does_not_repeat_its_parents_values():
    program = (
        "import os\nfrom callstep.randomness import random_hex\n"
        "random_hex(32)\nos.fork() and os.wait()\nprint(random_hex(32))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert len(set(printed.split())) == 2
