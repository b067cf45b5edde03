// Draws a plotly figure and reports clicks. plotly.js is loaded once per page.

async function plotly(model) {
  if (!globalThis.workbenchPlotly) {
    const library = await model.widget_manager.get_model(model.get("library"));
    const url = URL.createObjectURL(new Blob([library.get("source")], { type: "text/javascript" }));
    globalThis.workbenchPlotly ??= import(url).then(() => globalThis.Plotly);
  }
  return globalThis.workbenchPlotly;
}

const DOUBLE_CLICK_MS = 500;
const isNear = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) < 5;

function render({ model, el }) {
  el.classList.add("wb-canvas");
  const plot = add(el, "div", { className: "wb-plot", textContent: "Drawing…" });
  const point = pointerFor(el);
  let library;
  let width = 0;
  let scene;
  let isPicture = false;
  let last;
  let drawing = Promise.resolve();
  let unfinished = 0;

  // The second click of a double-click repeats the first, whatever has come to lie under the pointer since.
  function click(message, event) {
    const double = last && event.timeStamp - last.event.timeStamp < DOUBLE_CLICK_MS && isNear(event, last.event);
    last = { event, message: double ? last.message : message };
    if (last.message) {
      ask(model, el, last.message);
    } else if (double) {
      const { xaxis, yaxis } = JSON.parse(model.get("spec")).layout;
      library.relayout(plot, { "xaxis.range": xaxis.range, "yaxis.range": yaxis.range });
    }
  }

  async function draw() {
    if (!library || !el.offsetWidth) return;
    const { data, layout } = JSON.parse(model.get("spec"));
    const drawnScene = model.get("scene");
    isPicture = data.some((trace) => trace.name === "boxes");
    const figure = { data, layout: fitted({ data, layout }, el.offsetWidth), config: model.get("options") };
    const ink = getComputedStyle(el).getPropertyValue("--jp-ui-font-color1").trim();
    if (ink) figure.layout.font = { ...layout.font, color: ink };
    if (isPicture) {
      Object.assign(figure.layout, { hovermode: false, uirevision: drawnScene });
      figure.config = { ...figure.config, doubleClick: false };
    }
    point();
    if (width === el.offsetWidth) {
      await library.react(plot, figure);
    } else {
      // An update in place does not lay the legend out again for a new width.
      width = el.offsetWidth;
      await library.newPlot(plot, figure);
      listen();
      if (isPicture) report(width);
    }
    scene = drawnScene;
  }

  async function whileBusy(work) {
    el.ariaBusy = ++unfinished > 0;
    await work.catch(console.error);
    el.ariaBusy = --unfinished > 0;
  }

  // The kernel merges boxes to suit the width, once that has stopped changing.
  function report(drawnWidth) {
    const pause = new Promise((resume) => setTimeout(resume, 200));
    whileBusy(pause.then(() => drawnWidth === width && ask(model, el, { width }, undefined, true)));
  }

  function listen() {
    plot.removeAllListeners("plotly_click");
    plot.removeAllListeners("plotly_clickannotation");
    plot.on("plotly_click", ({ points: [{ hovertext, x, y, data, pointNumber }], event }) => {
      const labels = [hovertext, y, x, data.name].filter((label) => typeof label === "string");
      click({ trace: data.name ?? "", point: pointNumber, labels, scene }, event);
    });
    plot.on("plotly_clickannotation", ({ index, event }) =>
      click({ trace: "annotations", point: index, scene }, event),
    );
  }

  const markUnder = (event) => (isPicture && event.target.closest(".draglayer") ? markAt(plot, event) : undefined);
  plot.addEventListener("mousemove", (event) => point(markUnder(event), event));
  plot.addEventListener("mouseleave", () => point());
  // Plotly's own click is lost if the figure is redrawn while the button is down.
  plot.addEventListener("mousedown", (down) => {
    if (!isPicture || down.button || !down.target.closest(".draglayer")) return;
    const mark = markAt(plot, down);
    const message = mark && { trace: mark.trace, point: mark.point, scene };
    const released = (up) => isNear(up, down) && click(message, up);
    window.addEventListener("mouseup", released, { once: true, capture: true });
  }, true);

  // One drawing at a time, so that the last one asked for is the one that stays.
  const redraw = () => (drawing = whileBusy(drawing.then(draw)));
  plotly(model).then((loaded) => {
    library = loaded;
    plot.textContent = "";
    redraw();
  });
  model.on("change:spec", redraw);
  model.on("change:scene", redraw);
  let seenWidth = 0;
  const resizes = new ResizeObserver(() => seenWidth !== (seenWidth = el.offsetWidth) && requestAnimationFrame(redraw));
  // JupyterLab hides the whole page for one frame when its theme changes, and nothing is drawn while hidden.
  const themes = new MutationObserver(() => requestAnimationFrame(() => requestAnimationFrame(redraw)));
  resizes.observe(el);
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  return () => {
    resizes.disconnect();
    themes.disconnect();
    library?.purge(plot);
  };
}

export default { render };
