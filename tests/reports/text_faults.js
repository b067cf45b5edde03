// Every piece of text on the page that is cut off, lies on another, or is a headline broken inside a word.
// It shares no code with the page's script.
() => {
  const SLACK_PX = 1.5;
  const corners = ({ x, y, width, height }) => {
    const inset = 0.15 * height; // A line's box is taller than its letters.
    return [[x, y + inset], [x + width, y + inset], [x + width, y + height - inset], [x, y + height - inset]];
  };
  const onScreen = (element, points) =>
    points.map(([x, y]) => new DOMPoint(x, y).matrixTransform(element.getScreenCTM())).map(({ x, y }) => [x, y]);
  const span = (points, [dx, dy]) => {
    const along = points.map(([x, y]) => x * dx + y * dy);
    return [Math.min(...along), Math.max(...along)];
  };
  const shown = (element) => element.checkVisibility({ opacityProperty: true, visibilityProperty: true });

  const texts = [];
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, element = node.parentElement, range = document.createRange();
    if (!node.data.trim() || element.closest("svg, noscript") || !shown(element)) continue;
    range.selectNodeContents(node);
    for (const box of range.getClientRects()) texts.push({ element, words: node.data.trim(), points: corners(box) });
  }
  for (const text of document.querySelectorAll("main svg text")) {
    const lines = text.querySelectorAll("tspan.line");
    for (const element of lines.length ? lines : [text]) {
      if (!element.textContent.trim() || !shown(element) || element.getBoundingClientRect().width < 1) continue;
      texts.push({ element, words: element.textContent, points: onScreen(element, corners(element.getBBox())) });
    }
  }

  function* frames(element) {
    yield [[0, -1e9], [document.documentElement.clientWidth, 1e9]];
    for (let above = element; above; above = above.parentElement) {
      const { left, top, right, bottom } = above.getBoundingClientRect();
      if (getComputedStyle(above).overflowX !== "visible") yield [[left, top], [right, bottom]];
      const clip = document.getElementById(above.getAttribute("clip-path")?.match(/#([^'")]+)/)?.[1])?.querySelector("rect");
      if (clip) {
        const [x, y, width, height] = ["x", "y", "width", "height"].map((name) => Number(clip.getAttribute(name)));
        yield onScreen(above, [[x, y], [x + width, y + height]]);
      }
    }
  }
  const outside = (points, frame) => [[1, 0], [0, 1]].some((direction) => {
    const [[low, high], [least, most]] = [span(points, direction), span(frame, direction)];
    return low < least - SLACK_PX || high > most + SLACK_PX;
  });
  const sides = ([[x0, y0], [x1, y1]]) => {
    const angle = Math.atan2(y1 - y0, x1 - x0);
    return [[-Math.sin(angle), Math.cos(angle)], [Math.cos(angle), Math.sin(angle)]];
  };
  const overlap = (a, b) => [...sides(a), ...sides(b)].every((direction) => {
    const [[aLow, aHigh], [bLow, bHigh]] = [span(a, direction), span(b, direction)];
    return Math.min(aHigh, bHigh) - Math.max(aLow, bLow) > SLACK_PX;
  });

  const faults = [];
  for (const value of document.querySelectorAll(".headlines .value")) {
    for (const { index, 0: word } of value.textContent.matchAll(/\w+/g)) {
      const range = document.createRange();
      range.setStart(value.firstChild, index);
      range.setEnd(value.firstChild, index + word.length);
      if (range.getClientRects().length > 1) faults.push(`broken: ${word}`);
    }
  }
  texts.forEach(({ element, words, points }, index) => {
    if ([...frames(element)].some((frame) => outside(points, frame))) faults.push(`cut: ${words}`);
    for (const other of texts.slice(0, index)) {
      if (overlap(points, other.points)) faults.push(`overlap: ${other.words} | ${words}`);
    }
  });
  return faults;
}
