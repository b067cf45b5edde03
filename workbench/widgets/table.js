// A table whose rows and headers can be clicked. Cells are set as text, never as markup.

function render({ model, el }) {
  const add = (parent, tag, properties) => Object.assign(parent.appendChild(document.createElement(tag)), properties);
  const frame = add(el, "div", { className: "wb-table" });
  const note = add(el, "div", { className: "wb-note" });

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

  function draw() {
    const { header, numeric, rows, caption } = model.get("content");
    const style = (column) => (numeric[column] ? "text-align: right" : "");
    frame.replaceChildren();
    frame.hidden = !rows.length;
    note.textContent = caption;
    const table = add(frame, "table");
    const head = add(add(table, "thead"), "tr");
    header.forEach((textContent, column) =>
      add(head, "th", { textContent, style: style(column), onclick: () => model.send({ column }) }),
    );
    const body = add(table, "tbody");
    rows.forEach((cells, row) => {
      const line = add(body, "tr", { onclick: () => model.send({ row }) });
      cells.forEach((textContent, column) => add(line, "td", { textContent, style: style(column) }));
    });
    mark();
  }

  model.on("change:content", draw);
  model.on("change:selected", mark);
  draw();
}

export default { render };
