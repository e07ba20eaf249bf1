"""Windows in the real kernel, with the test in the browser's place."""

import base64
import io

import pytest
from PIL import Image

WIDGET = "application/vnd.jupyter.widget-view+json"
SETUP = "import taichi as ti\ngui = ti.GUI('test', res=32)\n"


class Viewer:
    def __init__(self, kernel, code):
        self.kernel, self.request = kernel, kernel.client.execute(code, allow_stdin=True)
        shown = kernel.until(lambda message: WIDGET in message["content"].get("data", {}))[-1]
        self.comm_id = shown["content"]["data"][WIDGET]["model_id"]
        self.send(type="ready")

    def send(self, **content):
        self.kernel.send("comm_msg", {"comm_id": self.comm_id, "data": {"method": "custom", "content": content}})

    def frame(self, acknowledge=True):
        message = self.kernel.until(lambda message: message["msg_type"] == "comm_msg" and message["buffers"])[-1]
        content = message["content"]["data"]["content"]
        if acknowledge:
            self.send(type="drawn", serial=content["serial"])
        return content | {"image": Image.open(io.BytesIO(message["buffers"][0]))}

    def frame_where(self, wanted):
        return next(filter(wanted, (self.frame() for _ in range(1000))))

    def finish(self):
        return self.kernel.finish(self.request)


def last_still(outcome):
    data = outcome.of("update_display_data")[-1]["data"]
    assert set(data) == {"image/png", "text/plain"}
    return Image.open(io.BytesIO(base64.b64decode(data["image/png"])))


def test_input_reaches_the_loop_and_stop_ends_it(kernel):
    viewer = Viewer(
        kernel,
        SETUP
        + """
red, reset, presses, seen = gui.slider("red", 0, 255), gui.button("reset"), gui.label("presses"), []
while gui.running:
    seen += [(event.key, event.pos, event.modifier) for event in gui.get_events(gui.PRESS)]
    presses.value = len(seen)
    gui.clear(int(red.value) << 16 | 255 * gui.is_pressed(gui.LMB))
    gui.show()
print(seen)
""",
    )
    slider, button, _ = viewer.frame()["controls"]
    viewer.send(type="control", id=slider["id"], value="200")
    viewer.send(type="Press", key="Shift")
    viewer.send(type="Press", key="LMB", pos=[0.25, 0.5])
    viewer.send(type="Release", key="Shift")
    viewer.send(type="Press", key=button["key"])
    viewer.frame_where(lambda frame: frame["controls"][2]["label"] == "presses: 3")
    viewer.frame_where(lambda frame: frame["image"].getpixel((9, 9))[:3] == (200, 0, 255))
    viewer.send(type="stop")
    outcome = viewer.finish()
    assert "('LMB', (0.25, 0.5), ['Shift']), ('WidgetButton_reset', (0.25, 0.5), [])" in outcome.stream()
    assert last_still(outcome).getpixel((9, 9)) == (200, 0, 255)
    assert kernel.run("gui.running, gui.is_pressed(gui.LMB)").value == "(True, False)", "the cell can run again"


def test_widgets_declared_in_each_frame(kernel):
    viewer = Viewer(
        kernel,
        """
import taichi as ti
window, state = ti.ui.Window("test", (32, 32)), (1, 0.5, False, (0, 0, 0))
while window.running:
    with window.get_gui().sub_window("knobs", 0, 0, 1, 1) as gui:
        state = (gui.slider_int("a", state[0], 0, 9), gui.slider_float("a##f", state[1], 0, 1),
                 gui.checkbox("b", state[2]), gui.color_edit_3("c", state[3]))
        window.running = not gui.button("done")
    window.show()
print(state)
""",
    )
    heading, *controls = viewer.frame()["controls"]
    assert [control["label"] for control in [heading, *controls]] == ["knobs", "a", "a", "b", "c", "done"]
    for control, value in zip(controls, ["7", "0.25", True, "#ff0033", True], strict=True):
        viewer.send(type="control", id=control["id"], value=value)
    assert viewer.finish().stream() == "(7, 0.25, True, (1.0, 0.0, 0.2))\n"


def test_frames_are_dropped_while_the_viewer_lags(kernel):
    loop = "gui.fps_limit = None\nwhile gui.running:\n    if gui.get_event('a'):\n        gui.frame = -5000\n"
    viewer = Viewer(kernel, SETUP + loop + "    if gui.frame == -1:\n        print('far ahead')\n    gui.show()")
    last = [viewer.frame(acknowledge=False) for _ in range(6)][-1]
    viewer.send(type="Press", key="a")
    assert not any(message["buffers"] for message in kernel.until_printed("far ahead"))
    viewer.send(type="drawn", serial=last["serial"])
    assert viewer.frame()["frame"] > last["frame"] + 4900
    viewer.send(type="stop")
    assert viewer.finish().reply["status"] == "ok"


@pytest.mark.parametrize("body", ["pass", "if gui.get_event(gui.EXIT): exit()"])
def test_stop_ends_an_endless_loop_and_spares_the_session(kernel, body):
    viewer = Viewer(kernel, SETUP + f"while True:\n    {body}\n    gui.show()")
    viewer.send(type="stop")
    assert viewer.finish().reply["status"] == "ok"
    assert kernel.run("gui.frame > 1").value == "True"


def test_exit_after_closing_a_window_ends_that_cell_alone(start_kernel):
    kernel = start_kernel()
    assert kernel.run(SETUP + "gui.show(); gui.close(); exit()").reply["payload"] == []
    assert kernel.run("exit()").reply["payload"][0]["source"] == "ask_exit"


def test_an_interrupt_keeps_the_last_frame(kernel):
    viewer = Viewer(kernel, SETUP + "while gui.running:\n    gui.clear(0x123456)\n    gui.show()")
    viewer.frame()
    kernel.manager.interrupt_kernel()
    outcome = viewer.finish()
    assert outcome.reply["ename"] == "KeyboardInterrupt"
    assert last_still(outcome).getpixel((0, 0)) == (0x12, 0x34, 0x56)


def test_an_unattended_run(start_kernel, monkeypatch):
    monkeypatch.delenv("FIELDNOTE_FRAMES", raising=False)
    kernel = start_kernel()
    endless = kernel.attempt(SETUP + "while gui.running: gui.show()", allow_stdin=False)
    assert "FIELDNOTE_FRAMES" in endless.reply["evalue"]
    kernel.run("%env FIELDNOTE_FRAMES=5")
    outcome = kernel.run(SETUP + "while True:\n    gui.clear(gui.frame)\n    gui.show()", allow_stdin=False)
    assert outcome.kinds == ["status", "execute_input", "display_data", "update_display_data", "status"]
    assert last_still(outcome).getpixel((0, 0)) == (0, 0, 4)
