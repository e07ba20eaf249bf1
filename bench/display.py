"""Times snapshots and live windows through a real kernel, with this script in the browser's place.

With --browser, it counts the frames that headless Chromium draws in JupyterLab instead.
"""

import json
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

import zmq
from jupyter_client.manager import start_new_kernel

WIDGET = "application/vnd.jupyter.widget-view+json"
SECONDS = 2
ROUNDS = 5

SETUP = """
import io, time, matplotlib.image, IPython.display, taichi as ti
heat, huge = ti.field(float, (512, 512)), ti.field(float, (8192, 8192))
image = ti.Vector.field(3, float, (512, 512))

@ti.kernel
def step(t: float):
    for i, j in image:
        heat[i, j] = ti.sin(0.0002 * i * j + t)
        image[i, j] = 0.5 + 0.5 * ti.cos(2 * heat[i, j] + ti.math.vec3(0, 2, 4))

def run(seconds, show):
    gui = ti.GUI(res=512)
    gui.fps_limit = None
    start, frames = time.perf_counter(), 0
    while time.perf_counter() < start + seconds:
        for _ in range(substeps):
            step(frames / 20)
        if show:
            gui.set_image(image)
            gui.show()
        frames += 1
    print(frames / (time.perf_counter() - start))

step(0); huge.fill(1)
start = time.perf_counter()
for _ in range(50):
    step(0)
substeps = round(50 / (time.perf_counter() - start) / 60)  # about 60 frames a second
"""
# The view sets this attribute each time that it has drawn a frame.
COUNT_FRAMES = """async () => {
  const [sleep, times] = [(ms) => new Promise((wake) => setTimeout(wake, ms)), []];
  await sleep(2000);
  const observer = new MutationObserver(() => times.push(performance.now()));
  observer.observe(document.querySelector(".fieldnote-window canvas"), { attributeFilter: ["data-serial"] });
  await sleep(6000);
  return (1000 * (times.length - 1)) / (times.at(-1) - times[0]);
}"""
SNAPSHOTS = {
    "512 x 512 through matplotlib.image.imsave": "file = io.BytesIO()\n"
    "matplotlib.image.imsave(file, heat.to_numpy())\nIPython.display.Image(file.getvalue())",
    "512 x 512": "heat",
    "8192 x 8192": "huge",
}


def watch(client, code: str) -> tuple[float, int]:
    """Runs a cell that prints a rate, and answers frames as view.js does. Returns the rate and the number of frames.

    The browser is taken to be on another machine, so this reads the socket itself, and uses the cores as little as it can.
    """
    request, output = client.execute(code, allow_stdin=True), zmq.Socket.shadow(client.iopub_channel.socket.underlying)
    printed, frames = "", 0

    def answer(comm_id, **content):
        message = {"comm_id": comm_id, "data": {"method": "custom", "content": content}}
        client.shell_channel.send(client.session.msg("comm_msg", message))

    while True:
        _topic, _delimiter, _signature, _header, parent, _metadata, content, *buffers = output.recv_multipart()
        content = json.loads(content)
        if buffers:
            frames += 1
            if content["data"]["content"]["answer"]:
                answer(content["comm_id"], type="drawn", serial=content["data"]["content"]["serial"])
        elif WIDGET in content.get("data", {}):
            answer(content["data"][WIDGET]["model_id"], type="ready")
        elif content.get("name") == "stdout":
            printed += content["text"]
        elif content.get("execution_state") == "idle" and request.encode() in parent:
            return float(printed), frames


def in_browser() -> None:
    tests = runpy.run_path(str(Path(__file__).parents[1] / "tests/jupyter/test_browser.py"))
    cells = [SETUP, "run(10, True)", "run(5, False)"]
    with tempfile.TemporaryDirectory() as folder, tests["open_notebook"](cells, Path(folder)) as page:
        tests["command"](page, "notebook:run-all-cells")
        page.locator(".fieldnote-window canvas[data-serial]").wait_for()
        drawn = page.evaluate(COUNT_FRAMES)
        rates = page.locator(".jp-RenderedText[data-mime-type$=stdout]")
        rates.nth(1).wait_for()
        shown, alone = map(float, rates.all_inner_texts())
    print(f"browser: {drawn:.1f} frames a second")
    print(f"simulation: {alone:.1f} frames a second alone, {shown:.1f} beside JupyterLab and the browser")


def main() -> None:
    manager, client = start_new_kernel(kernel_name="fieldnote")

    def milliseconds(code: str) -> float:
        start = time.perf_counter()
        reply = client.execute_interactive(code, output_hook=lambda message: None)["content"]
        assert reply["status"] == "ok", reply
        return 1000 * (time.perf_counter() - start)

    try:
        milliseconds(SETUP)
        for name, code in SNAPSHOTS.items():
            print(f"snapshot of {name}: {statistics.median(milliseconds(code) for _ in range(9)):.1f} ms")
        watch(client, "run(0.2, True)")
        runs = [[watch(client, f"run({SECONDS}, {show})") for show in (False, True)] for _ in range(ROUNDS)]
        alone, shown = (statistics.median(run[k][0] for run in runs) for k in (0, 1))
        received = statistics.median(run[1][1] for run in runs) / SECONDS
        print(f"simulation: {alone:.1f} frames a second alone, {shown:.1f} in a window ({1 - shown / alone:.1%} less)")
        print(f"viewer: {received:.1f} frames a second")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    in_browser() if "--browser" in sys.argv else main()
