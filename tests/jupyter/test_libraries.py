"""Libraries that look for ipykernel work as they do there."""

import base64

WIDGET = "application/vnd.jupyter.widget-view+json"


def shown(outcome):
    return [content["data"] for content in outcome.of("display_data") + outcome.of("execute_result")]


def move(kernel, comm_id, value):
    return kernel.send("comm_msg", {"comm_id": comm_id, "data": {"method": "update", "state": {"value": value}}})


def test_comms_carry_buffers_both_ways(kernel):
    kernel.run("""
import comm
def opened(line, message):
    line.on_msg(lambda m: line.send(m['content']['data'], buffers=[m['buffers'][0][::-1]]))
comm.get_comm_manager().register_target('echo', opened)
""")
    kernel.output(kernel.send("comm_open", {"comm_id": "c", "target_name": "echo"}))
    assert kernel.finish(kernel.client.comm_info("echo")).reply["comms"] == {"c": {"target_name": "echo"}}
    echo = kernel.output(kernel.send("comm_msg", {"comm_id": "c", "data": {"a": 1}}, [b"\x00\xff\x01"])).messages[1]
    assert (echo["content"], bytes(echo["buffers"][0])) == ({"comm_id": "c", "data": {"a": 1}}, b"\x01\xff\x00")
    kernel.output(kernel.send("comm_close", {"comm_id": "c"}))
    assert kernel.finish(kernel.client.comm_info("echo")).reply["comms"] == {}


def test_a_comm_without_a_target_is_closed(kernel):
    assert kernel.output(kernel.send("comm_open", {"comm_id": "c", "target_name": "none"})).of("comm_close")


def test_interact_follows_its_slider(kernel):
    outcome = kernel.run("import ipywidgets as w\nf = w.interact(lambda x: print('x is', x), x=(0, 10))")
    assert WIDGET in shown(outcome)[-1]
    request = move(kernel, kernel.run("print(f.widget.children[0].model_id, end='')").stream(), 7)
    outcome = kernel.output(request)
    assert outcome.stream() == "x is 7\n"
    # This is how the Output widget claims what is printed.
    assert {"msg_id": request} in [content["data"].get("state") for content in outcome.of("comm_msg")]


def test_a_thread_keeps_writing_to_its_output_widget(kernel):
    code = """
import ipywidgets, threading
out, turn = ipywidgets.Output(), threading.Barrier(2)
def work():
    with out:
        turn.wait(); turn.wait()
        print("captured")
thread = threading.Thread(target=work); thread.start(); turn.wait()
"""
    first = kernel.run(code).messages[0]["parent_header"]["msg_id"]
    later = kernel.client.execute("turn.wait(); thread.join()")
    assert kernel.until_printed("captured")[-1]["parent_header"]["msg_id"] == first
    kernel.finish(later)


def test_a_running_cell_can_let_widgets_through(kernel):
    slider = kernel.run("import ipywidgets as w; s = w.IntSlider(); print(s.model_id, end='')").stream()
    cell = kernel.client.execute("print('go')\nwhile not s.value: get_ipython().kernel.poll_comms()\nprint(s.value)")
    kernel.until_printed("go")
    queued = kernel.client.execute("'after'")
    move(kernel, slider, 5)
    assert kernel.finish(cell).stream().strip() == "5"
    assert kernel.finish(queued).value == "'after'"


def test_an_interrupt_inside_a_callback_stops_the_cell_that_polled(kernel):
    code = "import comm, time; line = comm.create_comm(comm_id='slow')\n"
    kernel.run(code + "line.on_msg(lambda _: (print('inside'), time.sleep(600)))")
    cell = kernel.client.execute("while True: get_ipython().kernel.poll_comms()")
    kernel.send("comm_msg", {"comm_id": "slow"})
    kernel.until_printed("inside")
    kernel.manager.interrupt_kernel()
    assert kernel.finish(cell).reply["ename"] == "KeyboardInterrupt"


def test_the_engine_completes_and_explains_itself(kernel):
    kernel.run("import taichi as ti; v = ti.Vector([1, 2])")
    assert "svd" in kernel.finish(kernel.client.complete("ti.sv")).reply["matches"]
    for name, words in {"ti.field": "A field of zeros", "ti.sin": "The sine", "v.norm": "norm(self"}.items():
        assert words in kernel.run(f"{name}?").reply["payload"][0]["data"]["text/plain"]


def test_tqdm_rich_and_pandas_see_a_notebook(kernel):
    assert WIDGET in shown(kernel.run("from tqdm.auto import tqdm\nfor i in tqdm(range(3)): pass"))[0]
    assert "text/html" in shown(kernel.run("import rich; rich.print('[bold]a')"))[0]
    assert "<table" in shown(kernel.run("import pandas; pandas.DataFrame({'a': [1]})"))[0]["text/html"]


def test_matplotlib_is_inline_by_default_and_can_be_a_widget(kernel):
    plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]);"
    assert base64.b64decode(shown(kernel.run(plot))[0]["image/png"]).startswith(b"\x89PNG")
    assert WIDGET in shown(kernel.run(f"%matplotlib widget\n{plot}"))[0]
    assert "image/png" in shown(kernel.run(f"plt.close('all')\n%matplotlib inline\n{plot}"))[0]
