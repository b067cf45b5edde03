// A table whose rows and headers can be clicked. Cells are set as text, never as markup.

function render({ model, el }) {
  const frame = add(el, "div", { className: "wb-table" });
  const note = add(el, "div", { className: "wb-note" });
  let width = 0;

  function mark() {
    frame.querySelectorAll("tbody tr").forEach((line, row) => {
      const chosen = row === model.get("selected");
      line.classList.toggle("wb-selected", chosen);
      const offset = line.offsetTop - frame.scrollTop;
      if (chosen && (offset < line.offsetHeight || offset > frame.clientHeight - line.offsetHeight)) {
        frame.scrollTop = line.offsetTop - frame.clientHeight / 2;
      }
    });
  }

  // No column may lie out of sight: names wrap first, and then each row becomes a card.
  function fit() {
    width = el.offsetWidth;
    for (const form of ["", "wrapped", "cards"]) {
      frame.dataset.form = form;
      if (frame.scrollWidth <= frame.clientWidth) break;
    }
  }

  function draw() {
    const { header, numeric, rows, caption, revision } = model.get("content");
    const kind = (column) => (numeric[column] ? "wb-number" : "");
    // The second click of a double-click would land on whatever the first one brought up.
    const send = (message) => (event) => event.detail < 2 && ask(model, el, { ...message, revision });
    frame.replaceChildren();
    frame.hidden = !rows.length;
    note.textContent = caption;
    const table = add(frame, "table");
    const head = add(add(table, "thead"), "tr");
    header.forEach((textContent, column) =>
      add(head, "th", { textContent, className: kind(column), onclick: send({ column }) }),
    );
    const body = add(table, "tbody");
    rows.forEach((cells, row) => {
      const line = add(body, "tr", { onclick: send({ row }) });
      cells.forEach((textContent, column) => {
        add(line, "td", { textContent, className: kind(column) }).dataset.header = header[column];
      });
    });
    frame.scrollTop = 0;
    fit();
    mark();
  }

  model.on("change:content", draw);
  model.on("change:selected", mark);
  const resizes = new ResizeObserver(() => width !== el.offsetWidth && requestAnimationFrame(fit));
  resizes.observe(el);
  draw();
  return () => resizes.disconnect();
}

export default { render };
