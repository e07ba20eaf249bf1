"""Compute graphs."""

import fieldnote as ti
import pytest
from fieldnote.graph import Arg, ArgKind, GraphBuilder

pytestmark = pytest.mark.usefixtures("arch")


@ti.kernel
def grow(x: ti.types.ndarray(), step: ti.i32):
    for i in x:
        x[i] = 2 * x[i] + step


def test_a_graph_runs_its_launches_in_order():
    x, a, b = (
        Arg(ArgKind.NDARRAY, "x", ti.i32, ndim=1),
        Arg(ArgKind.SCALAR, "a", ti.i32),
        Arg(ArgKind.SCALAR, "b", ti.i32),
    )
    builder = GraphBuilder()
    builder.dispatch(grow, x, a)
    twice = builder.create_sequential()
    twice.dispatch(grow, x, b)
    builder.append(twice)
    builder.append(twice)
    graph, array = builder.compile(), ti.ndarray(ti.i32, 3)
    with pytest.raises(ti.TaichiRuntimeError, match="Missing runtime value for b"):
        graph.run({"x": array, "a": 1})
    with pytest.raises(ti.TaichiRuntimeError, match="declared to hold i32"):
        graph.run({"x": ti.ndarray(ti.f32, 3), "a": 1, "b": 10})
    with pytest.raises(ti.TaichiCompilationError, match="takes 2 arguments, but got 1"):
        builder.dispatch(grow, x)
    graph.run({"x": array, "a": 1, "b": 10})
    assert array.to_numpy().tolist() == [34] * 3


def test_a_matrix_may_be_flat_and_a_kernel_can_ask_for_an_element_shape():
    @ti.kernel
    def trace(matrix: ti.math.mat2, out: ti.types.ndarray()):
        if ti.static(out.element_shape() == [2]):
            out[0] = [matrix.trace(), matrix[0, 1]]

    builder, out = GraphBuilder(), ti.Vector.ndarray(2, ti.f32, 1)
    builder.dispatch(trace, Arg(ArgKind.MATRIX, "m", ti.math.mat2), Arg(ArgKind.NDARRAY, "out", ti.math.vec2, 1))
    builder.compile().run({"m": ti.Vector([1, 2, 3, 4]), "out": out})
    assert out[0].to_list() == [5, 2]
    with pytest.raises(ti.TaichiCompilationError, match="doesn't match"):
        builder.dispatch(grow, Arg(ArgKind.NDARRAY, "x"), Arg(ArgKind.SCALAR, "step", ti.f32))
    with pytest.raises(ti.TaichiRuntimeError, match="cannot be both"):
        builder.dispatch(grow, Arg(ArgKind.NDARRAY, "m"), Arg(ArgKind.SCALAR, "step", ti.i32))
