"""Gaussian elimination with partial pivoting."""

import fieldnote as ti


@ti.func
def eliminate(matrix, vector, dt: ti.template()):
    a, x = ti.cast(matrix, dt), ti.cast(vector, dt)
    for pivot in ti.static(range(a.n)):
        for row in ti.static(range(pivot + 1, a.n)):
            swap = ti.abs(a[row, pivot]) > ti.abs(a[pivot, pivot])
            x[pivot], x[row] = ti.select(swap, x[row], x[pivot]), ti.select(swap, x[pivot], x[row])
            for column in ti.static(range(pivot, a.n)):
                upper, lower = a[pivot, column], a[row, column]
                a[pivot, column], a[row, column] = ti.select(swap, lower, upper), ti.select(swap, upper, lower)
        assert a[pivot, pivot] != 0, "ti.solve got a singular matrix"
        for row in ti.static(range(pivot + 1, a.n)):
            factor = a[row, pivot] / a[pivot, pivot]
            x[row] -= factor * x[pivot]
            for column in ti.static(range(pivot + 1, a.n)):
                a[row, column] -= factor * a[pivot, column]
    for row in ti.static(range(a.n - 1, -1, -1)):
        for column in ti.static(range(row + 1, a.n)):
            x[row] -= a[row, column] * x[column]
        x[row] /= a[row, row]
    return x
