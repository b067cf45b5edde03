// Finds the box or line of a fabric's picture under the pointer. Plotly finds a line only at its points.

const REACH_PX = 6;

function markAt(plot, { clientX, clientY }) {
  const { xaxis, yaxis } = plot._fullLayout;
  const corner = plot.getBoundingClientRect();
  const [x, y] = [clientX - corner.left - xaxis._offset, clientY - corner.top - yaxis._offset];
  if (x < 0 || y < 0 || x > xaxis._length || y > yaxis._length) return undefined;
  const named = (name) => plot._fullData.find((trace) => trace.name === name && trace.hovertext);
  const boxes = named("boxes");
  const box = [...boxes.x].findIndex(
    (middle, n) =>
      Math.abs(xaxis.p2l(x) - middle) <= boxes.width[n] / 2 &&
      Math.abs(yaxis.p2l(y) - boxes.base[n] - boxes.y[n] / 2) <= boxes.y[n] / 2,
  );
  if (box >= 0) return { trace: "boxes", point: box, text: boxes.hovertext[box] };

  let [nearest, least] = [undefined, REACH_PX];
  for (const trace of plot._fullData.filter((trace) => trace.meta?.lines && trace.visible === true)) {
    const stride = trace.x.length / trace.meta.lines.length; // Each line ends in a gap.
    const points = Array.from(trace.x, (across, n) => [xaxis.l2p(across), yaxis.l2p(trace.y[n])]);
    trace.meta.lines.forEach((line, n) => {
      const path = points.slice(n * stride, (n + 1) * stride - 1);
      const distance = Math.min(...path.slice(1).map((end, step) => distanceTo(x, y, path[step], end)));
      // Later traces lie on top, so they win a near tie.
      if (distance <= least + 0.25) [nearest, least] = [{ point: line, path }, distance];
    });
  }
  if (!nearest) return undefined;
  const path = nearest.path.map(([across, down]) => [across + xaxis._offset, down + yaxis._offset]);
  return { trace: "links", point: nearest.point, text: named("links").hovertext[nearest.point], path };
}

function distanceTo(x, y, [x0, y0], [x1, y1]) {
  const [across, down] = [x1 - x0, y1 - y0];
  const along = Math.min(Math.max(((x - x0) * across + (y - y0) * down) / (across ** 2 + down ** 2 || 1), 0), 1);
  return Math.hypot(x - x0 - along * across, y - y0 - along * down);
}

// Returns a function that names a mark beside the pointer and traces its line, or without a mark hides both.
function pointerFor(el) {
  const overlay = el.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "svg"));
  const traced = overlay.appendChild(document.createElementNS(overlay.namespaceURI, "polyline"));
  overlay.classList.add("wb-traced");
  const tip = add(el, "div", { className: "wb-tip", hidden: true });
  return (mark, event) => {
    traced.setAttribute("points", mark?.path?.join(" ") ?? "");
    el.classList.toggle("wb-on-mark", Boolean(mark));
    tip.hidden = !mark;
    if (!mark) return;
    tip.textContent = textLines(mark.text).join("\n");
    const corner = el.getBoundingClientRect();
    tip.style.left = "0";
    tip.style.left = `${Math.max(Math.min(event.clientX - corner.left + 14, corner.width - tip.offsetWidth - 1), 0)}px`;
    tip.style.top = `${event.clientY - corner.top + 16}px`;
  };
}
