"""Arrays as people save them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support.command import tkc

X, N = np.arange(15).reshape(3, 5) % 4, np.arange(5)


def run(*options, status=0):
    options = "--backend", "numpy", "--in", "x=x.npy", "--in", "n=n.npy", "--out", "y=y.npy", *options
    return tkc("run", "k.tk", *options, status=status)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">i4", "u8", "f2", ">f4", ">f8", "g"])
def test_any_real_dtype_in_any_order(dtype, order):
    x, n = np.array(X, dtype, order=order), N.astype(dtype)
    np.save("x.npy", x)
    np.save("n.npy", n)
    run("--set", "alpha=3")
    y = np.load("y.npy")
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, 3.0 * x + n)


def test_extra_leading_axes_of_size_1_go_on_to_the_result():
    np.save("x.npy", X[None, None])
    np.save("n.npy", N[None])
    run()
    np.testing.assert_array_equal(np.load("y.npy"), np.float32(2 * X + N)[None, None], strict=True)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def truncated(path):
    np.save(path, X)
    path.write_bytes(path.read_bytes()[:-9])


def archive(path):
    with path.open("wb") as stream:
        np.savez(stream, x=X)


BAD = {
    "objects": (lambda path: np.save(path, np.array([Trap()])), "never loads"),
    "a pickle": (lambda path: path.write_bytes(pickle.dumps(Trap())), "not a whole .npy file"),
    "truncated": (truncated, "not a whole .npy file"),
    "an archive": (archive, "not a whole .npy file"),
    "empty": (lambda path: path.write_bytes(b""), "not a whole .npy file"),
    "a folder": (Path.mkdir, "not a regular file"),
    "complex": (lambda path: np.save(path, X * 1j), "not real numbers"),
    "text": (lambda path: np.save(path, X.astype(str)), "not real numbers"),
    "dates": (lambda path: np.save(path, X.astype("M8[s]")), "not real numbers"),
    "records": (lambda path: np.save(path, np.zeros((3, 5), "f4,f4")), "not real numbers"),
    "of another rank": (lambda path: np.save(path, N), "declared with rank 2"),
    "without elements": (lambda path: np.save(path, X[:0]), "sizes run from 1"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_array_is_refused_and_nothing_is_written(name):
    save, message = BAD[name]
    save(Path("x.npy"))
    np.save("n.npy", N)
    assert message in run(status=1).err
    assert sorted(path.name for path in Path().iterdir()) == ["k.tk", "n.npy", "x.npy"]


@pytest.mark.parametrize("value", [0.5, 2.0**31, np.nan])
def test_an_index_is_never_rounded(value):
    np.save("x.npy", X)
    np.save("n.npy", [0, 1, value, 3, 4])
    assert f"`n` is i32, but was given {value} at [2]" in run(status=1).err


def test_a_scalar_is_not_given_as_an_array():
    np.save("x.npy", X)
    assert "give it with --set" in tkc("run", "k.tk", "--in", "alpha=x.npy", status=1).err


def test_a_result_may_replace_its_input_and_a_dim_may_not_contradict_it():
    np.save("x.npy", X)
    np.save("n.npy", N)
    assert "M=4 comes from -D" in run("-D", "M=4", status=1).err
    tkc("run", "k.tk", "--in", "x=x.npy", "--in", "n=n.npy", "--out", "y=x.npy")
    np.testing.assert_array_equal(np.load("x.npy"), 2 * X + N)
