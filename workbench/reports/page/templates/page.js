// Draws each figure to fit the window, one at a time, so that the text can be read meanwhile.
(() => {
  const NARROW_PX = 620, FONT_PX = 13, MOST_PASSES = 4;
  const main = document.querySelector("main");
  const figures = JSON.parse(document.getElementById("figures").textContent);
  const ruler = document.createElement("canvas").getContext("2d");
  const axesOf = (layout, letter) => Object.keys(layout).filter((key) => new RegExp(`^${letter}axis\\d*$`).test(key));
  const boxesOf = (holder, selector) =>
    [...holder.querySelectorAll(selector)].map((node) => node.getBoundingClientRect()).filter((box) => box.width);

  // Breaks plotly's markup into lines: at spaces, else after punctuation, else anywhere but inside a tag or entity.
  function wrapped(markup, roomPx, fontPx = FONT_PX) {
    ruler.font = `${fontPx}px system-ui, sans-serif`;
    const fits = (text) => ruler.measureText(text.trim().replace(/<[^>]*>/g, "").replace(/&#?\w+;/g, "x")).width <= roomPx;
    const finer = [/(?:<[^>]*>|[^ ])+ */g, /(?:<[^>]*>|[^-_./\]])+[-_./\]]*|[-_./\]]+/g, /<[^>]*>|&#?\w+;|[^]/gu];
    const pieces = (text, depth) =>
      fits(text) || depth === finer.length ? [text] : text.match(finer[depth]).flatMap((part) => pieces(part, depth + 1));
    const breakLine = (line) => {
      const lines = [""];
      for (const piece of pieces(line, 0)) {
        if (lines.at(-1) && !fits(lines.at(-1) + piece)) lines.push("");
        lines[lines.length - 1] += piece;
      }
      return lines.length > 1 ? lines.map((part) => part.trim()) : lines;
    };
    return String(markup).split("<br>").flatMap(breakLine).join("<br>");
  }

  // Panels that stand side by side go one below the other.
  function stackPanels(layout) {
    const panels = axesOf(layout, "x").map((key) => [layout[key], layout[key.replace("x", "y")]]);
    if (panels.length < 2 || !panels.every(([x, y]) => x.domain && y?.domain && x.domain[1] - x.domain[0] < 0.9)) return;
    const gapPx = 80, heightPx = panels.length * (layout.height - 100 + gapPx) - gapPx;
    const stride = (heightPx + gapPx) / panels.length / heightPx;
    const titles = (layout.annotations ?? []).filter((note) => note.xref === "paper" && note.yref === "paper");
    const titleOf = panels.map(([x, y]) =>
      titles.find((note) => note.y === y.domain[1] && x.domain[0] < note.x && note.x < x.domain[1]));
    panels.forEach(([x, y], row) => {
      const top = 1 - row * stride;
      Object.assign(x, { domain: [0, 1], showticklabels: true });
      Object.assign(y, { domain: [Math.max(0, top - stride + gapPx / heightPx), top], showticklabels: true });
      if (titleOf[row]) Object.assign(titleOf[row], { x: 0.5, y: top });
    });
    layout.height = heightPx + 100;
  }

  // What can be decided before drawing.
  function arranged(original, widthPx) {
    const figure = structuredClone(original), { layout, data } = figure;
    Object.assign(layout, { width: widthPx, height: layout.height ?? 450, autosize: false });
    if (widthPx < NARROW_PX) stackPanels(layout);
    layout.margin = { ...layout.margin, l: 4, r: 12, t: layout.annotations?.length ? 26 : 10 };
    layout.legend = {
      ...layout.legend, orientation: "h", maxheight: 2000,
      xref: "container", x: 0, xanchor: "left", yref: "container", y: 1, yanchor: "top",
    };
    for (const key of new Set(["xaxis", "yaxis", ...axesOf(layout, "[xy]")])) {
      layout[key] = { ...layout[key], automargin: true, title: { standoff: 6, font: { size: FONT_PX }, ...layout[key]?.title }, ...(key[0] === "x" && { autotickangles: [0, 90] }) };
    }
    for (const trace of data) {
      if (trace.name) trace.name = wrapped(trace.name, widthPx - 70);
      if (trace.textposition === "outside" && trace.text?.map) trace.text = trace.text.map((text) => text && wrapped(text, 0.27 * widthPx));
      const bar = trace.marker?.colorbar ?? trace.colorbar;
      if (bar && widthPx < NARROW_PX) {
        Object.assign(bar, { orientation: "h", yref: "container", y: 0, yanchor: "bottom", nticks: 4 });
        if (bar.title) bar.title.side = "top";
        layout.height += 60;
      }
    }
    return figure;
  }

  // Long names of rows may take two fifths of the width.
  function wrapRowNames(holder, layout) {
    const wrap = (label) => wrapped(label, 0.4 * layout.width - 12);
    for (const key of axesOf(layout, "y")) {
      const categories = holder._fullLayout[key]?._categories ?? [];
      if (layout[key].ticktext?.map) layout[key].ticktext = layout[key].ticktext.map(wrap);
      else if (categories.length) layout[key].labelalias = Object.fromEntries(categories.map((name) => [name, wrap(name)]));
    }
  }

  // Makes room for whatever the last drawing crowded or cut.
  function makeRoom(holder, layout, original) {
    const drawn = holder._fullLayout, frame = holder.getBoundingClientRect();
    let stretch = 1;
    for (const key of axesOf(layout, "[xy]").filter((key) => drawn[key])) {
      const axis = drawn[key], middle = axis._offset + axis._length / 2, title = original.layout[key]?.title?.text;
      const roomPx = key[0] === "x" ? Math.min(2 * middle, 2 * (layout.width - middle), axis._length + 30) : axis._length + 20;
      if (title) layout[key].title = { ...layout[key].title, text: wrapped(title, Math.max(roomPx - 8, 60), FONT_PX + 1) };
      if (key[0] === "x") continue;
      const rows = boxesOf(holder, `.${axis._id}tick text`).sort((a, b) => a.top + a.bottom - b.top - b.bottom);
      rows.slice(1).forEach((row, above) => {
        const apart = (row.top + row.bottom - rows[above].top - rows[above].bottom) / 2;
        if (apart > 1) stretch = Math.max(stretch, (row.height + rows[above].height + (row.height > 30 ? 20 : 4)) / 2 / apart);
      });
    }
    const labelPx = Math.max(0, ...boxesOf(holder, ".bartext-outside").map((box) => box.height)) + 2;
    const named = holder.querySelectorAll(".ytick text").length;
    if (holder.data.some((trace) => trace.orientation === "h")) stretch = Math.max(stretch, (labelPx * named) / drawn._size.h);
    if (stretch > 1.01) layout.height += Math.ceil(drawn._size.h * (Math.min(stretch, 4) - 1));
    const rightmost = Math.max(...boxesOf(holder, ".bartext, .textpoint text, .annotation-text").map((box) => box.right));
    if (rightmost > frame.right) layout.margin.r = Math.min(drawn._size.r + 1.3 * (rightmost - frame.right) + 4, 0.4 * layout.width);
  }

  async function draw(holder, original) {
    const { data, layout, config } = arranged(original, holder.clientWidth);
    const redraw = () => Plotly.newPlot(holder, { data, layout: structuredClone(layout), config });
    await redraw();
    let last = JSON.stringify(layout);
    const legendPx = Math.round(boxesOf(holder, ".legend .bg")[0]?.height ?? 0);
    layout.margin.t += legendPx;
    layout.height += Math.max(0, legendPx - 40);
    wrapRowNames(holder, layout);
    for (let pass = 0; pass < MOST_PASSES; pass++) {
      if (pass || JSON.stringify(layout) === last) makeRoom(holder, layout, original);
      if (JSON.stringify(layout) === last) break;
      last = JSON.stringify(layout);
      await redraw();
    }
    holder.style.minHeight = "";
  }

  let drawnWidth = null, drawing = false;
  async function drawAll() {
    if (drawing) return;
    drawing = true;
    while (main.clientWidth && drawnWidth !== main.clientWidth) {
      drawnWidth = main.clientWidth;
      main.setAttribute("aria-busy", "true");
      for (const [index, holder] of document.querySelectorAll(".plot").entries()) {
        await new Promise((resume) => setTimeout(resume));
        try {
          await draw(holder, figures[index]);
        } catch (error) {
          holder.textContent = `This figure could not be drawn: ${error}`;
          console.error(error);
        }
      }
      main.setAttribute("aria-busy", "false");
    }
    drawing = false;
  }
  new ResizeObserver(drawAll).observe(main);
})();
