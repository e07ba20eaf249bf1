"""A notebook in real JupyterLab, in headless Chromium. Screenshots are left in the test's temporary folder."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

SECONDS = 120
CELLS = [
    """\
import fieldnote, ipywidgets, numpy as np, taichi as ti
heat, clock = ti.field(float, (128, 128)), ti.field(float, ())
@ti.kernel
def step():
    clock[None] += 0.1
    for i, j in heat:
        heat[i, j] = ti.sin(i * j / 500 - clock[None]) ** 2
step()
heat""",
    "fieldnote.animate(step, heat, frames=16, size=128)",
    """\
gui = ti.GUI("<b>heat</b>", res=(512, 512))
green, clicks, keys = gui.slider("<b>green</b>", 0, 255), [], []
gui.button("reset"), gui.button("<b>more</b>"), gui.label("<b>time</b>")
while gui.running:
    for event in gui.get_events(gui.PRESS):
        clicks.append(event.pos) if event.key == gui.LMB else keys.append(event.key)
    step()
    gui.contour(heat)
    gui.circle((0.1, 0.1), int(green.value) << 8, radius=30)
    gui.circles(np.reshape(clicks, (-1, 2)), 20, 0xFF0000)
    gui.text(f"{len(clicks)} clicks", (0.02, 0.98), 24)
    gui.show()
print("keys:", *keys)""",
    "while gui.running:\n    gui.clear(0x0000FF)\n    gui.show()",
    """\
@ti.kernel
def ripple(waves: float):
    for i, j in heat:
        heat[i, j] = ti.sin(waves * i / 100)
@ipywidgets.interact(waves=(1, 9))
def explore(waves=1):
    ripple(waves)
    launches, builds, *_ = ripple._history
    print(f"{waves} waves, {builds} build")
    fieldnote.show(heat, size=128)""",
]
NEAR = """([x, y, color]) => {
  const found = document.querySelector(".fieldnote-window canvas")?.getContext("2d").getImageData(x, y, 1, 1).data;
  return found && color.every((part, k) => Math.abs(part - found[k]) < 12);
}"""


@contextlib.contextmanager
def open_notebook(cells, tmp_path):
    """The page of a new notebook with these cells. bench/display.py uses it too."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.kernelspec = {"name": "fieldnote", "display_name": "fieldnote", "language": "python"}
    nbformat.write(notebook, tmp_path / "live.ipynb")
    folders = {name: str(tmp_path / f".{name}") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    # Nothing is to be fetched from the internet.
    options += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=os.environ | folders)
    try:
        details, deadline = tmp_path / ".JUPYTER_RUNTIME_DIR" / f"jpserver-{server.pid}.json", time.time() + SECONDS
        while not (details.exists() and details.stat().st_size):
            assert server.poll() is None and time.time() < deadline, "JupyterLab did not start"
            time.sleep(0.1)
        address = json.loads(details.read_text())
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            page = browser.new_page(viewport={"width": 1300, "height": 2400})
            page.set_default_timeout(1000 * SECONDS)
            expect.set_options(timeout=1000 * SECONDS)
            page.goto(f"{address['url']}lab/tree/live.ipynb?token={address['token']}")
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
            )
            yield page
            page.screenshot(path=tmp_path / "end.png")
    finally:
        server.terminate()
        server.wait(SECONDS)


@pytest.fixture
def page(jupyter_home, tmp_path):
    with open_notebook(CELLS, tmp_path) as page:
        yield page


def command(page, name):
    page.evaluate("name => void jupyterapp.commands.execute(name)", name)


def test_a_live_notebook(page, tmp_path):
    command(page, "notebook:run-all-cells")
    cells, canvas = page.locator(".jp-CodeCell"), page.locator(".fieldnote-window canvas")
    expect(cells.nth(0).locator("img")).to_be_visible()
    page.wait_for_function(NEAR, arg=[51, 460, [0, 0, 0]])
    expect(page.locator(".fieldnote-window .status")).to_contain_text("a second")
    for name in ("heat", "green", "more", "time"):
        expect(cells.nth(2).locator(".fieldnote-window")).to_contain_text(f"<b>{name}</b>")
    film = cells.nth(1).locator("img")
    first = film.screenshot()
    assert any(film.screenshot() != first for _ in range(20)), "the animation plays"

    slider = page.locator(".fieldnote-window input[type=range]")
    slider.drag_to(slider, source_position={"x": 8, "y": 8}, target_position={"x": 148, "y": 8})
    page.wait_for_function(NEAR, arg=[51, 460, [0, 255, 0]])
    page.get_by_role("button", name="reset", exact=True).click()
    canvas.click(position={"x": 384, "y": 128})
    for key in ("d", "d", "ArrowUp"):
        page.keyboard.press(key)
    canvas.click(position={"x": 256, "y": 256})
    page.wait_for_function(NEAR, arg=[384, 128, [255, 0, 0]])
    page.wait_for_function(NEAR, arg=[256, 256, [255, 0, 0]])
    page.screenshot(path=tmp_path / "running.png")

    page.get_by_role("button", name="Stop", exact=True).click()
    expect(cells.nth(2)).to_contain_text("keys: WidgetButton_reset d d Up")
    expect(cells.nth(2).locator("img")).to_be_visible()
    expect(cells.nth(2).locator("b")).to_have_count(0)
    page.wait_for_function(NEAR, arg=[256, 256, [0, 0, 255]])
    command(page, "notebook:interrupt-kernel")
    expect(cells.nth(3)).to_contain_text("KeyboardInterrupt")

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    saved = nbformat.read(tmp_path / "live.ipynb", 4)
    assert [set(cell.outputs[0].data) for cell in saved.cells[:4]] == [{"image/png", "text/plain"}] * 4

    cells.nth(4).locator(".cm-content").click()
    command(page, "notebook:run-cell")
    expect(cells.nth(4)).to_contain_text("1 waves, 1 build")
    before = cells.nth(4).locator("img").get_attribute("src")
    cells.nth(4).locator(".noUi-handle").drag_to(cells.nth(4).locator(".widget-readout"))
    expect(cells.nth(4)).to_contain_text("9 waves, 1 build")
    expect(cells.nth(4).locator("img")).not_to_have_attribute("src", before)
