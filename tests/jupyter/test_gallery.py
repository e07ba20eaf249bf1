"""Runs each notebook of the gallery in the kernel, then asks it about the physics."""

from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"

# A last cell for each notebook.
CHECKS = {
    "tour": """
u, v = np.moveaxis(state.to_numpy(), -1, 0)
assert 0 < u.min() < u.max() <= 1 and 0 <= v.min() < v.max() < 1
assert v.std() > 0.05, "there is a pattern"
""",
    "smoke": """
colours = dye.to_numpy()
assert 0 <= colours.min() and colours.max() <= 1 + 1e-5, "carrying makes no new extremes"
assert colours[:, 2 * n :].sum() > 0.2 * colours.sum(), "warm smoke rises"
measure_outflow()
assert np.abs(outflow).mean() < 1e-2 * np.abs(flow).mean(), "the air is nearly incompressible"

# A round puff in still, boundless air keeps half its speed, since it must push the rest aside.
flow.fill(0), pressure.fill(0)
blow([0.5, 0.5], [1, 0], [0, 0, 0])
project(400)
assert flow[n // 2, n // 2].x == approx(0.5, rel=0.03)
""",
    "cylinder": """
assert strouhal == approx(0.167, rel=0.07)
assert np.ptp(np.diff(times)) < 0.02 * np.diff(times).mean(), "the shedding is periodic"
assert crowd.to_numpy().sum(axis=-1).mean() == approx(1, abs=0.01)
""",
    "cavity": """
assert u[n // 2, [*ghia_u]] == approx([*ghia_u.values()], abs=0.02)
assert v[[*ghia_v], n // 2] == approx([*ghia_v.values()], abs=0.02)
assert stream[: n // 4, : n // 4].max() > 1e-4 and stream[-n // 4 :, : n // 4].max() > 1e-3, "the corners turn backwards"
""",
    "sand": """
assert mass.to_numpy().sum() == approx(len(x), rel=1e-4)
assert np.diff(energies).max() < 0.01 * energies[0], "energy only goes, but for a little that was elastic"
assert np.sqrt((v**2).sum(axis=1).mean()) < 0.02 * np.sqrt(2 * gravity * 0.3), "it comes to rest"
peak, reach = np.quantile(x[:, 1], 0.999) - floor / n, np.quantile(abs(x[:, 0] - 0.5), 0.99)
assert 0.3 * friction_angle < np.arctan(peak / reach) < friction_angle, "as a heap that friction can hold"
""",
    "patterns": """
assert wavenumber == approx((a / spread**0.5) ** 0.5, rel=0.08)
assert u.mean() == approx(a, rel=0.01), "as much is made as is removed"
stir(0.9 * threshold)
run(20, 0.9 * threshold, 0.9 * threshold)
assert u.std() < 1e-3, "below the threshold, the mixture stays even"
""",
    "cloth": """
points = x.to_numpy()
assert np.linalg.norm(np.diff(points, axis=0), axis=-1).mean() == approx(spacing, rel=0.05)
assert points[-1, :, 0].mean() > 0.8 * nx * spacing, "it streams with the wind"

# In still air it sinks, and the pole comes to carry its weight.
wind, carried = 0.0, []
for _ in range(25_000):
    step()
    carried.append(np.asarray(force)[0, :, 1].sum())
assert np.mean(carried[-10_000:]) == approx(nx * ny * gravity.y, rel=0.02)
""",
    "lens": """
assert by_tape == approx(by_difference, rel=1e-5) and by_tape != 0
assert gains[-1] > 3
simulate()
power = (wave.to_numpy()[-period:, slab[1] + 10 :] ** 2).mean(axis=0)
brightest = np.add(np.unravel_index(power.argmax(), power.shape), (slab[1] + 10, 0))
assert np.hypot(*(brightest - focus)) < 0.65 * period, "the brightest point is within a wavelength of the focus"
""",
    "sparse": """
assert heat.to_numpy().sum() == approx(expected, rel=2e-3)
assert 0 < ti.sparse.usage(heat) < 0.35

# The variance of a point of heat grows by 2 D at each step.
blocks.deactivate_all()
heat[n // 2, n // 2] = 1e4
for time in range(200):
    if time % 8 == 0:
        adapt()
    conduct()
variance = np.average((np.arange(n) - n // 2) ** 2, weights=heat.to_numpy().sum(axis=1))
assert variance == approx(2 * conduction * 200, rel=1e-3)
""",
    "sweep": """
magnetisations = np.array(magnetisations)
ordered, disordered = temperatures < 2.15, temperatures > 2.55
assert magnetisations[ordered] == approx(exact(temperatures[ordered]), abs=0.02)
assert magnetisations[disordered].max() < 0.1
assert isinstance(spins[0], ti.Field) and Magnet.sweep._history[0] == 0, "the workers did it all"
""",
}


def test_each_notebook_is_checked_and_is_stored_without_outputs():
    assert {path.stem for path in NOTEBOOKS.glob("*.ipynb")} == CHECKS.keys()
    for path in NOTEBOOKS.glob("*.ipynb"):
        assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells), path.name


@pytest.mark.parametrize("name", CHECKS)
def test_physics(name, jupyter_home, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDNOTE_FRAMES", "100")
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"import numpy as np\nfrom pytest import approx\n{CHECKS[name]}"))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
