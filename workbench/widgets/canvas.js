// Draws a plotly figure and reports clicks. plotly.js comes from the kernel, once per page.

function plotly(model) {
  if (globalThis.workbenchPlotly) return globalThis.workbenchPlotly;
  // Each canvas asks until one has been answered: an earlier one's kernel may be gone.
  return new Promise((resolve) => {
    model.on("msg:custom", (_, [source]) => {
      const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
      resolve((globalThis.workbenchPlotly ??= import(url).then(() => globalThis.Plotly)));
    });
    model.send({ wants: "plotly" });
  });
}

function render({ model, el }) {
  const plot = el.appendChild(document.createElement("div"));
  plot.className = "wb-plot";
  plot.textContent = "Waiting for the kernel…";
  let library;
  let width = 0;

  async function draw() {
    if (!library || !el.offsetWidth) return;
    const { data, layout } = JSON.parse(model.get("spec"));
    const ink = getComputedStyle(el).getPropertyValue("--jp-ui-font-color1").trim();
    const figure = { data, layout: { ...layout, width: el.offsetWidth }, config: model.get("options") };
    if (ink) figure.layout.font = { ...layout.font, color: ink };
    if (width === el.offsetWidth) return library.react(plot, figure);
    // An update in place does not lay the legend out again for a new width.
    width = el.offsetWidth;
    await library.newPlot(plot, figure);
    plot.removeAllListeners("plotly_click");
    plot.removeAllListeners("plotly_clickannotation");
    plot.on("plotly_click", ({ points: [point] }) => {
      const labels = [point.hovertext, point.y, point.data.name].filter((label) => typeof label === "string");
      model.send({ trace: point.data.name ?? "", point: point.pointNumber, labels });
    });
    plot.on("plotly_clickannotation", ({ index }) => model.send({ trace: "annotations", point: index }));
  }

  Promise.resolve(plotly(model)).then((loaded) => {
    library = loaded;
    plot.textContent = "";
    draw();
  });
  model.on("change:spec", draw);
  const resizes = new ResizeObserver(() => width !== el.offsetWidth && draw());
  const themes = new MutationObserver(draw);
  resizes.observe(el);
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  return () => {
    resizes.disconnect();
    themes.disconnect();
    library?.purge(plot);
  };
}

export default { render };
