"""The `tkc` command, run in this process, which spares each test the cost of importing the compiler."""

import json
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

from tkc.tools.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def tkc(*words, status=0):
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        result = Result(main([str(word) for word in words]), out.getvalue(), err.getvalue())
    assert result.status == status, result.out + result.err
    return result
