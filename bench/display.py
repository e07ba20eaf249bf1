"""Times snapshots and live windows through a real kernel, with this script in the browser's place."""

import statistics
import time

from jupyter_client.manager import start_new_kernel

WIDGET = "application/vnd.jupyter.widget-view+json"
SECONDS = 2
ROUNDS = 3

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
SNAPSHOTS = {
    "512 x 512 through matplotlib.image.imsave": "file = io.BytesIO()\n"
    "matplotlib.image.imsave(file, heat.to_numpy())\nIPython.display.Image(file.getvalue())",
    "512 x 512": "heat",
    "8192 x 8192": "huge",
}


def watch(client, code: str) -> tuple[float, int]:
    """Runs a cell that prints a rate, and answers frames as view.js does. Returns the rate and the number of frames."""
    printed, frames = [], []

    def answer(comm_id, **content):
        message = {"comm_id": comm_id, "data": {"method": "custom", "content": content}}
        client.shell_channel.send(client.session.msg("comm_msg", message))

    def receive(message):
        content = message["content"]
        if WIDGET in content.get("data", {}):
            answer(content["data"][WIDGET]["model_id"], type="ready")
        elif message["buffers"]:
            frames.append(content["data"]["content"]["serial"])
            if frames[-1] % 2 == 0:
                answer(content["comm_id"], type="drawn", serial=frames[-1])
        elif content.get("name") == "stdout":
            printed.append(content["text"])

    client.execute_interactive(code, allow_stdin=True, output_hook=receive)
    return float("".join(printed)), len(frames)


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
    main()
