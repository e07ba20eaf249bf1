"""`print` and its formats."""

import fieldnote as ti
import pytest

pytestmark = pytest.mark.usefixtures("arch")


def test_formats(capsys):
    label = "50% {done}"

    @ti.kernel
    def run(n: int, x: float):
        v = ti.Vector([x, 2 * x])
        print(label, n, x, v, (n,), ti.Struct(a=n))
        print(f"{n:04d} {x:.2e} {v:.1f} {n:>5,} {1.25}", end="|")
        print("{1} {0:.1f} {key}".format(x, n, key="k"), "%d%% %s" % (n, label), sep="|")  # noqa: UP030, UP031, UP032

    run(1200, 0.5)
    assert capsys.readouterr().out.splitlines() == [
        "50% {done} 1200 0.500000 [0.500000, 1.000000] (1200,) {'a': 1200}",
        "1200 5.00e-01 [0.5, 1.0] 1,200 1.25|1200 0.5 k|1200% 50% {done}",
    ]


def test_each_iteration_prints_a_whole_line(capsys):
    @ti.kernel
    def run():
        for i in range(100):
            if i % 3 == 0:
                print("at", i, i * i)

    run()
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"at {i} {i * i}" for i in range(0, 100, 3))


def test_a_double_shows_twelve_decimals(capsys):
    @ti.kernel
    def show(residual: ti.f64):
        print(residual, f"{residual:.3e}", [0.5])

    show(1.23456789e-7)
    ti.sync()
    assert capsys.readouterr().out == "0.000000123457 1.235e-07 [0.500000]\n"
