"""Python's messages name keywords, and the command's name flags."""

import subprocess
import sys

import numpy as np
import pytest
from plain_files import assert_refused, run

import mxref


@pytest.mark.parametrize(
    ("options", "in_python", "as_command"),
    [
        ({}, 'a model or linear="NxK"', "a model or --linear NxK"),
        ({"linear": "8"}, "^linear is '8'", "--linear is '8'"),
        ({"linear": "--8"}, "of linear '--8'", "of --linear '--8'"),
        ({"linear": "64x64", "batch": 0}, "^batch is '0'", "--batch is '0'"),
        ({"linear": "64x64", "explain": "x_y"}, "^explain: 'x_y'", "--explain: 'x_y'"),
        ({"linear": "64x64", "vs": "batch=1,2"}, "^vs takes .* with set$", "with --set"),
    ],
)
def test_the_simulator(options, in_python, as_command):
    with pytest.raises(mxref.Error, match=in_python):
        mxref.simulate(**options)
    flags = [f"--{key}={value}" for key, value in options.items()]
    assert_refused(run("sim", *flags), as_command)
    module = subprocess.run(
        [sys.executable, "-m", "mxref", "sim", *flags], capture_output=True, text=True, check=False
    )
    assert_refused(module, as_command)


def test_keywords_stay_after_the_command_has_run_in_this_process(tmp_path, capfd):
    bits = np.zeros((2, 32), np.uint16)
    np.save(tmp_path / "x.npy", bits)
    arguments = ["mxref", "quantize", tmp_path / "x.npy", "-o", tmp_path / "q.st"]
    assert mxref._core.run_command([str(argument).encode() for argument in arguments]) == 2
    assert "--in-dtype bf16" in capfd.readouterr().err
    with pytest.raises(mxref.Error, match='pass in_dtype="bf16"'):
        mxref.quantize(bits)


def test_python_is_not_sent_to_an_option_that_only_the_command_has(tmp_path):
    with pytest.raises(mxref.Error, match=r"remove it$"):
        mxref.dump(tmp_path / "case.st", **mxref.golden("2x32x64").tensors(), a_note="x")
