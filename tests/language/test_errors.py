"""Bad programs and bad input end in an exception that shows the user's line, and nothing is lost."""

import contextlib
import traceback

import fieldnote as ti
import numpy as np
import pytest
from fieldnote import tracebacks

pytestmark = pytest.mark.usefixtures("arch")

PROGRAM = """import fieldnote as ti
grid = ti.field(ti.f32, (4, 4))
table = [1, 2]; nested = []; nested.append(nested)
@ti.func
def forever(x):
    return forever(x)
@ti.kernel
def run(n: int):
    v = ti.Vector([1.0, 2.0])
    {}
"""


@pytest.mark.parametrize(
    "line, error, words",
    [
        ("grid[0, 0] = gird[0, 0]", NameError, '"gird" is not defined'),
        ("grid[n] = 1", IndexError, "dim 2"),
        ("grid[n, 0.5] = 1", TypeError, "must be integers"),
        ("grid[n, n] = v", TypeError, "cannot assign"),
        ("v += ti.Vector([1, 2, 3])", TypeError, "cannot assign"),
        ("v.z = 1", SyntaxError, "only has attributes"),
        ("v[2] = 1", IndexError, "outside shape"),
        ("v = v.nrom()", SyntaxError, "no attribute 'nrom'"),
        ("n = 3", SyntaxError, "immutable"),
        ("table[0] = n", SyntaxError, "read-only"),
        ("table.append(n)", TypeError, "run-time values"),
        ("big = 2**40", TypeError, "default_ip"),
        ("ti.static(n)", SyntaxError, "compile-time"),
        ("for i in grid: pass", SyntaxError, "needs 2 loop variables"),
        ("for i in range(n): break", SyntaxError, "serialize"),
        ("for i in ti.static(range(10**12)): pass", ti.TaichiCompilationError, "too large"),
        ("ti.Matrix.zero(float, 10**6, 10**6)", TypeError, "at most"),
        ("ti.Vector(nested)", TypeError, "nested too deeply"),
        ("own = ti.static([]); own.append(own)", SyntaxError, "contain itself"),
        ("for i in ti.static(iter(int, 1)): pass", ti.TaichiCompilationError, "too large"),
        ("forever(n)", ti.TaichiCompilationError, "real_func"),
        ("run(n)", SyntaxError, "other kernels"),
        ("ti.aot.Module()", NotImplementedError, "not supported"),
    ],
)
def test_compile_errors(tmp_path, line, error, words):
    path, names = tmp_path / "model.py", {}
    path.write_text(PROGRAM.format(line))
    exec(compile(path.read_text(), str(path), "exec"), names)
    with pytest.raises(error, match=words) as caught:
        names["run"](1)
    assert isinstance(caught.value, ti.TaichiCompilationError)
    assert f'model.py", line 10, in run:\n    {line}\n' in str(caught.value)


def test_a_bad_index_names_itself_the_shape_and_the_calls():
    grid = ti.Vector.field(2, ti.i32, (4, 6), offset=(-2, 0))

    @ti.func
    def poke(i, k):
        grid[i, 5][k] = 9

    @ti.kernel
    def run(i: int, k: int):
        poke(i, k)

    with pytest.raises(
        IndexError, match=r"index \(2, 5\) is outside shape \(4, 6\) and offset \(-2, 0\) of `grid`"
    ) as caught:
        run(2, 0)
        ti.sync()
    assert [frame.line for frame in traceback.extract_tb(caught.tb)][-2:] == ["poke(i, k)", "grid[i, 5][k] = 9"]
    with pytest.raises(IndexError, match=r"component index \(2,\) is outside shape \(2,\)"):
        run(0, 2)
        ti.sync()
    run(1, 1)
    assert grid.to_numpy().sum() == grid[1, 5].y == 9


def test_a_bad_index_of_an_argument_gives_that_launchs_shape():
    @ti.kernel
    def at(data: ti.types.ndarray(), i: int) -> int:
        return data[i]

    for length in (30, 50):
        with pytest.raises(IndexError, match=rf"index \(-1,\) is outside shape \({length},\) of `data`"):
            at(np.zeros(length, np.int32), -1)


def test_unchecked_reads_give_zero_and_writes_are_dropped(arch):
    arch(check_out_of_bound=False)
    row = ti.field(ti.i32, 3)
    row.fill(1)

    @ti.kernel
    def run(i: int) -> int:
        row[i] = 7
        return row[i] + row[0]

    assert (run(3), row.to_numpy().tolist()) == (1, [1, 1, 1])


def test_division_by_zero_faults_only_where_it_is_reached():
    zero = 0

    @ti.kernel
    def run(n: int) -> int:
        result = 1
        if n > 0:
            result = 10 // zero
        return result

    assert run(0) == 1
    with pytest.raises(ZeroDivisionError, match="10 // zero"):
        run(1)


def test_assertions_need_debug_mode(arch):
    @ti.kernel
    def run(n: int) -> int:
        assert n < 3, f"{n} is too many"
        return n

    assert run(5) == 5
    arch(debug=True)
    with pytest.raises(AssertionError, match="5 is too many"):
        run(5)


def test_bad_arguments():
    @ti.kernel
    def run(n: int, v: ti.types.vector(2, float), a: ti.types.ndarray(ti.f32, ndim=1)):
        pass

    good = {"n": 1, "v": [1, 2], "a": np.zeros(3, np.float32)}
    for change, error, words in [
        ({"n": 1.5}, TypeError, "required type i32"),
        ({"v": [1, 2, 3]}, TypeError, "`v`"),
        ({"a": [1.0]}, TypeError, "argument a"),
        ({"a": np.zeros(3)}, ValueError, "dtype=f32"),
        ({"a": np.zeros(3, np.complex64)}, ValueError, "real numbers"),
        ({"a": np.zeros((3, 1), np.float32)}, ValueError, "ndim=1"),
        ({"m": 1}, SyntaxError, "Unexpected argument 'm'"),
    ]:
        with pytest.raises(error, match=words):
            run(**good | change)


def test_bad_fields():
    with pytest.raises(MemoryError, match="out of memory"):
        ti.field(ti.f64, (2**30, 2**30))
    with pytest.raises(ti.TaichiRuntimeError, match="valid shape"):
        ti.field(ti.f32, (4, -1))
    with pytest.raises(ti.TaichiRuntimeError, match="not been placed"):
        ti.field(ti.f32)[0]
    with pytest.raises(IndexError, match=r"\(-1,\) is outside shape \(4,\)"):
        ti.field(ti.f32, 4)[-1]


def test_settings(arch, monkeypatch):
    with pytest.raises(KeyError, match="did you mean 'debug'"):
        arch(dbug=True)
    monkeypatch.setenv("TI_DEFAULT_FP", "64")
    arch(device_memory_GB=2)
    assert ti.field(float, ()).dtype is ti.f64
    with pytest.raises(ti.TaichiRuntimeError, match="metal"):
        ti.init(ti.metal, enable_fallback=False)
    assert ti.cfg.default_fp is ti.f64


def test_profiler(arch, capsys):
    @ti.kernel
    def idle():
        pass

    with pytest.raises(ti.TaichiRuntimeError, match="kernel_profiler=True"):
        ti.profiler.print_kernel_profiler_info()
    arch(kernel_profiler=True)
    with ti.profiler.collect_kernel_profiler_metrics():
        idle()
        idle()
    assert ti.profiler.query_kernel_profiler_info("idle").counter == 2
    assert "idle" in capsys.readouterr().out


def test_a_traceback_through_an_instruction_with_no_line_is_shortened():
    def fail():
        raise KeyboardInterrupt

    fail.__code__ = fail.__code__.replace(co_linetable=b"")
    with pytest.raises(KeyboardInterrupt) as caught:
        fail()
    tracebacks.shorten(caught.value)
    assert list(tracebacks.entries(caught.value.__traceback__))[-1].tb_lineno == fail.__code__.co_firstlineno


def test_an_integer_variable_warns_when_it_gets_a_float():
    @ti.kernel
    def sloppy(x: float) -> float:
        total, pair = 0, ti.Vector([0, 0])
        total += x
        pair = ti.Vector([x, x])
        whole = 0
        whole = int(x)
        return total + pair.x + whole

    with pytest.warns(UserWarning, match=r"is of type i32.*test_errors.py, line \d+ lose their fractions") as caught:
        assert sloppy(1.5) == 3
    assert [str(warning.message).split()[0] for warning in caught] == ["`total`", "`pair`"]


@pytest.mark.parametrize(
    ("begin", "end", "shift", "done", "culprit"),
    [(0, 9, 0, 8, 8), (0, 8, 1, 7, 8), (2, 5, -3, 0, -1), (1, 8, 2**31 - 3, 0, 2**31 - 2), (0, 8, 0, 8, None)],
)
def test_a_serial_loop_faults_in_the_iteration_that_strays(arch, begin, end, shift, done, culprit):
    source, target = ti.ndarray(ti.i32, 8), ti.field(ti.i32, 20)
    source.fill(1)

    @ti.kernel
    def scan(source: ti.types.ndarray(), begin: int, end: int, shift: int):
        total = 0
        ti.loop_config(serialize=True)
        for i in range(begin, end):
            total = 2 * total + source[i + shift]
            target[i] = total

    with pytest.raises(IndexError, match=str(culprit)) if culprit else contextlib.nullcontext():
        scan(source, begin, end, shift)
        ti.sync()
    assert np.count_nonzero(target.to_numpy()) == done
