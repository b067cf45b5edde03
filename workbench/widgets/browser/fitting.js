// Fits a figure to a width. Plotly cuts a long title off, and lets a legend take the room of the plot.

const NARROW_PX = 620;
const ruler = document.createElement("canvas").getContext("2d");

// The lines of plotly's markup as plain text.
function textLines(markup) {
  return markup.split("<br>").map((line) => new DOMParser().parseFromString(line, "text/html").body.textContent);
}

function wrapped(markup, fontPx, roomPx) {
  ruler.font = `${fontPx}px system-ui, sans-serif`;
  const lines = [];
  for (const word of markup.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && ruler.measureText(textLines(longer).at(-1)).width <= roomPx) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines.join("<br>");
}

// Long names of rows, such as queues, break after a dot in the middle, so that the bars keep some room.
function brokenNames(data) {
  const names = data.flatMap(({ y }) => (Array.isArray(y) ? y : [])).filter((name) => typeof name === "string");
  const broken = (name) => {
    const at = [...name.matchAll(/[. ]/g)].map(({ index }) => index + 1);
    const middle = at.sort((one, other) => Math.abs(one - name.length / 2) - Math.abs(other - name.length / 2))[0];
    return middle && name.length > 14 ? `${name.slice(0, middle)}<br>${name.slice(middle)}` : name;
  };
  return Object.fromEntries(names.map((name) => [name, broken(name)]));
}

function fitted({ data, layout }, width) {
  const { title = {}, legend = {} } = layout;
  const size = width < NARROW_PX ? 15 : 17;
  const text = wrapped(title.text ?? "", size, width - 8);
  const subtitle = wrapped(title.subtitle?.text ?? "", 12, width - 8);
  const titlePx = (text ? textLines(text).length * 1.3 * size : 0) + (subtitle ? textLines(subtitle).length * 17 : 0);
  const top = titlePx + (layout.annotations?.some(({ yref, y }) => yref === "paper" && y === 1) ? 60 : 40);
  const legendMoves = legend.y === 1 || (!legend.orientation && width < NARROW_PX);
  const below = { orientation: "h", x: 0, xanchor: "left", y: 0, yref: "container", yanchor: "bottom" };
  const entries = new Set(data.filter(({ showlegend }) => showlegend !== false).map(({ name }) => name));
  const entryPx = 50 + 7 * Math.max(0, ...[...entries].map((name) => name?.length ?? 0));
  const legendRows = Math.min(Math.ceil((entries.size * entryPx) / (0.6 * width)), entries.size, 8);
  const hasLegend = layout.showlegend ?? entries.size > 1;
  const rowAxes = Object.keys(layout).filter((name) => width < NARROW_PX && /^yaxis/.test(name));
  const labelalias = data.some(({ type }) => type === "bar") ? brokenNames(data) : {};
  const names = Object.values(labelalias);
  const brokenPx = rowAxes.length && names.some((name) => name.includes("<br>")) ? 14 * Math.min(names.length, 30) : 0;
  // A fabric's picture has room for one row of legend. More would squeeze its boxes until their labels vanish.
  const furtherRows = data.some(({ name }) => name === "boxes") ? Math.max(legendRows - 1, 0) : 0;
  const legendPx = (legendMoves && hasLegend ? 20 + 20 * legendRows : 0) + 30 * furtherRows;
  return {
    ...layout,
    ...Object.fromEntries(rowAxes.map((name) => [name, { ...layout[name], labelalias }])),
    width,
    height: (layout.height ?? 420) + top - (layout.margin?.t ?? 50) + legendPx + brokenPx,
    margin: { ...layout.margin, t: top, l: Math.min(layout.margin?.l ?? 60, 40) },
    legend: legendMoves ? { ...legend, ...below } : legend,
    // The tool bar lies over the first 24 pixels.
    title: {
      ...{ text, font: { size }, subtitle: { text: subtitle, font: { size: 12 } } },
      ...{ x: 0, xref: "container", xanchor: "left", y: 1, yref: "container", yanchor: "top", pad: { t: 26, l: 2 } },
    },
  };
}
