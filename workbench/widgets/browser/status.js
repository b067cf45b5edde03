// Says when what a widget shows is not yet, or will never be, the answer to its controls.

async function render({ model, el }) {
  el.classList.add("wb-status");
  el.setAttribute("role", "status");
  const manager = model.widget_manager;
  const ids = Object.keys(model.get("answered"));
  const controls = await Promise.all(ids.map((id) => manager.get_model(id)));
  const kernel = manager.kernel; // Only JupyterLab and Notebook offer it.
  const view = Math.random();
  let asked = 0;
  let dimmedUntil = 0;
  let replied = 0;
  let gone = false;
  const label = add(el, "span", { className: "wb-label" });
  const text = add(label, "span");
  add(label, "button", { className: "wb-stop", textContent: "Stop", onclick: () => model.send({ stop: true }) });

  function update() {
    const moved = controls.some((control, number) => {
      const [trait, value] = model.get("answered")[ids[number]];
      return JSON.stringify(control.get(trait)) !== JSON.stringify(value);
    });
    const waiting = moved || replied < dimmedUntil;
    el.ariaBusy = !gone && replied < asked;
    el.classList.toggle("wb-gone", gone);
    el.classList.toggle("wb-waiting", waiting && !gone);
    el.classList.toggle("wb-stoppable", Boolean(model.get("progress")) && !gone);
    const lost = "This widget's kernel has stopped or restarted. Run the cell again to use it.";
    text.textContent = gone ? lost : model.get("progress");
  }

  function follow({ type, target, detail }) {
    const mine = el.closest(".wb-panel")?.contains(target);
    if (!mine || gone || (type === "click" && !target.closest(".widget-button"))) return;
    model.send({ view, question: ++asked });
    if (!detail?.isRefinement) dimmedUntil = asked;
    update();
  }

  function kernelChanged() {
    gone ||= kernel.isDisposed || ["restarting", "autorestarting", "terminating", "dead"].includes(kernel.status);
    update();
  }

  model.on("msg:custom", (reply) => {
    if (reply.view === view) replied = reply.question;
    update();
  });
  model.on("change:answered change:progress", update);
  controls.forEach((control) => control.on("change", update));
  for (const type of ["click", "wb-asked"]) document.addEventListener(type, follow);
  for (const signal of [kernel?.statusChanged, kernel?.disposed]) signal?.connect(kernelChanged);
  update();
  return () => {
    controls.forEach((control) => control.off("change", update));
    for (const type of ["click", "wb-asked"]) document.removeEventListener(type, follow);
    for (const signal of [kernel?.statusChanged, kernel?.disposed]) signal?.disconnect(kernelChanged);
  };
}

export default { render };
