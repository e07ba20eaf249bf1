// The browser's side of a window: draws frames and controls, and sends input back. See live.py and input.py.

const KEYS = {
  ArrowUp: "Up",
  ArrowDown: "Down",
  ArrowLeft: "Left",
  ArrowRight: "Right",
  Enter: "Return",
  Backspace: "BackSpace",
};
const BUTTONS = ["LMB", "MMB", "RMB"];
// Frames already on their way carry a control's old value, which must not pull it back from under the viewer's hand.
const HOLD_MS = 500;

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function forwardInput(canvas, send) {
  // By physical key, so that a key is released under the name it was pressed under, whatever Shift did meanwhile.
  const held = new Map();
  let motion = null;
  const position = (event) => {
    const box = canvas.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, 1 - (event.clientY - box.top) / box.height];
  };
  const sendMotion = () => {
    if (motion) send({ type: "Move", key: "Motion", pos: motion });
    motion = null;
  };
  const press = (code, key, pos) => {
    sendMotion();
    if (!held.has(code)) send({ type: "Press", key, pos });
    held.set(code, held.get(code) ?? key);
  };
  const release = (code, pos) => {
    sendMotion();
    if (held.has(code)) send({ type: "Release", key: held.get(code), pos });
    held.delete(code);
  };
  const on = (name, handle) =>
    canvas.addEventListener(
      name,
      (event) => {
        if (handle(event) === false) return;
        event.preventDefault();
        event.stopPropagation();
      },
      { passive: false },
    );
  const buttons = (event) =>
    [1, 4, 2].forEach((bit, index) => {
      const name = BUTTONS[index];
      if (event.buttons & bit) press(name, name, position(event));
      else release(name, position(event));
    });

  on("pointerdown", (event) => {
    canvas.focus({ preventScroll: true });
    canvas.setPointerCapture(event.pointerId);
    buttons(event);
  });
  on("pointerup", buttons);
  on("pointercancel", buttons);
  on("pointermove", (event) => {
    // A second button going down or up arrives as a move.
    if (event.button >= 0) buttons(event);
    if (!motion) requestAnimationFrame(sendMotion);
    motion = position(event);
  });
  on("wheel", (event) => {
    // Until the window is clicked, the wheel scrolls the notebook.
    if (document.activeElement !== canvas) return false;
    const delta = [event.deltaX, event.deltaY].map((amount) => -120 * Math.sign(amount));
    send({ type: "Move", key: "Wheel", pos: position(event), delta });
  });
  on("contextmenu", () => {});
  on("keydown", (event) => {
    press(event.code, KEYS[event.key] ?? (event.key.length === 1 ? event.key.toLowerCase() : event.key));
    // Tab still moves on, so that the keyboard is never trapped here.
    return event.key !== "Tab";
  });
  on("keyup", (event) => release(event.code));
  on("blur", () => [...held.keys()].forEach((code) => release(code)));
}

// Returns a function that brings the new row up to date.
function buildControl(panel, { id, kind, key }, send) {
  const row = element(panel, ["slider", "checkbox", "color"].includes(kind) ? "label" : "div", { className: kind });
  if (kind === "button") {
    const click = () => {
      if (key === undefined) send({ type: "control", id, value: true });
      else ["Press", "Release"].forEach((type) => send({ type, key }));
    };
    const button = element(row, "button", { onclick: click });
    return (control) => (button.textContent = control.label);
  }
  const label = element(row, "span");
  if (kind === "heading" || kind === "text") {
    return (control) => {
      label.textContent = control.label;
      label.style.borderColor = control.color ?? "";
      label.classList.toggle("colored", Boolean(control.color));
    };
  }
  const input = element(row, "input", { type: kind === "slider" ? "range" : kind });
  const readout = element(row, "output");
  const property = kind === "checkbox" ? "checked" : "value";
  let touched = -Infinity;
  input.oninput = () => {
    touched = performance.now();
    send({ type: "control", id, value: input[property] });
  };
  return (control) => {
    label.textContent = control.label;
    if (kind === "slider") {
      Object.assign(input, { min: control.min, max: control.max, step: control.step });
      readout.textContent = control.readout;
    }
    if (performance.now() - touched > HOLD_MS) input[property] = control.value;
  };
}

function render({ model, el }) {
  const send = (message) => model.send(message);
  const [width, height] = model.get("size");
  const root = element(el, "div", { className: "fieldnote-window" });
  // Keeps JupyterLab's shortcuts, such as "dd" to delete a cell, away from keys meant for the simulation.
  root.dataset.lmSuppressShortcuts = "true";
  const screen = element(root, "div", { className: "screen" });
  screen.style.width = `${width}px`;
  const canvas = element(screen, "canvas", { width, height, tabIndex: 0, ariaLabel: model.get("title") });
  const bar = element(screen, "div", { className: "bar" });
  element(bar, "span", { className: "title", textContent: model.get("title") });
  const status = element(bar, "span", { className: "status" });
  element(bar, "button", { textContent: "Stop", onclick: () => send({ type: "stop" }) });
  const panel = element(root, "div", { className: "controls" });
  const context = canvas.getContext("2d", { alpha: false });
  forwardInput(canvas, send);

  const rows = new Map();
  const showControls = (controls) => {
    const wanted = new Set(controls.map((control) => control.id));
    for (const [id, row] of rows) {
      if (!wanted.has(id)) {
        row.node.remove();
        rows.delete(id);
      }
    }
    controls.forEach((control, index) => {
      if (!rows.has(control.id)) {
        rows.set(control.id, { update: buildControl(panel, control, send), node: panel.lastChild });
      }
      const { update, node } = rows.get(control.id);
      // Moving a slider's node would end a drag, so rows that are in place are left alone.
      if (panel.children[index] !== node) panel.insertBefore(node, panel.children[index]);
      update(control);
    });
  };

  let newest = 0;
  let since = null;
  const showFrame = async ({ serial, frame, controls, answer }, [image]) => {
    const bitmap = await createImageBitmap(new Blob([image]));
    if (serial > newest) {
      newest = serial;
      context.drawImage(bitmap, 0, 0);
      canvas.dataset.serial = serial;
      showControls(controls);
      const now = performance.now();
      since ??= { now, frame };
      if (now - since.now > 500) {
        const rate = (1000 * (frame - since.frame)) / (now - since.now);
        status.textContent = `frame ${frame}, ${rate.toFixed(rate < 10 ? 1 : 0)} a second`;
        since = { now, frame };
      }
    }
    bitmap.close();
    if (answer) send({ type: "drawn", serial });
  };
  model.on("msg:custom", showFrame);
  send({ type: "ready" });
  return () => model.off("msg:custom", showFrame);
}

export default { render };
