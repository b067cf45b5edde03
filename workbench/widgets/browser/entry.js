// A text box that lists the kernel's completions. If its value is a list, each name entered becomes a chip.

function render({ model, el }) {
  const many = Array.isArray(model.get("value"));
  el.classList.add("wb-entry");
  const description = model.get("description");
  add(el, "span", { textContent: description });
  const box = add(el, "div", { className: "wb-box" });
  const chips = add(box, "span", { className: "wb-chips" });
  const input = add(box, "input", { type: "text", placeholder: model.get("placeholder"), autocomplete: "off" });
  Object.assign(input, { ariaLabel: description, spellcheck: false });
  const list = add(box, "div", { className: "wb-completions", role: "listbox", hidden: true });
  let active = -1;
  let listing = false;
  let entered = "";

  function close() {
    [listing, list.hidden, active] = [false, true, -1];
  }

  function complete() {
    [listing, active] = [true, -1];
    model.send({ typed: input.value });
  }

  function enter(text) {
    close();
    input.value = entered = many ? "" : text;
    ask(model, el, { entered: text });
  }

  function choose(name) {
    if (many || !name.endsWith("/")) return enter(name);
    input.value = name; // A folder.
    complete();
  }

  function draw() {
    if (!many) return void (input.value = entered = model.get("value"));
    chips.replaceChildren();
    for (const name of model.get("value")) {
      const chip = add(chips, "span", { className: "wb-chip", textContent: name });
      add(chip, "button", { textContent: "×", title: `Remove ${name}`, onclick: () => ask(model, el, { removed: name }) });
    }
  }

  model.on("msg:custom", ({ typed, offers, count }) => {
    if (!listing || typed !== input.value) return;
    list.replaceChildren();
    for (const [name, note] of offers) {
      const option = add(list, "div", { role: "option", textContent: name, onclick: () => choose(name) });
      add(option, "small", { textContent: note });
    }
    const more = `and ${(count - offers.length).toLocaleString("en")} more; type to narrow`;
    if (count > offers.length) add(list, "div", { className: "wb-note", textContent: more });
    [list.hidden, active] = [!count, -1];
  });
  list.onmousedown = (event) => event.preventDefault(); // The box keeps the focus.
  input.oninput = input.onclick = complete;
  input.onblur = () => (!many && input.value !== entered ? enter(input.value) : close());
  input.onkeydown = (event) => {
    const options = list.hidden ? [] : [...list.querySelectorAll("[role=option]")];
    if (event.key === "Enter") {
      options[active] ? options[active].click() : enter(input.value);
    } else if (event.key === "Escape") {
      close();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      if (!options.length) complete();
      active = Math.min(Math.max(active + (event.key === "ArrowDown" ? 1 : -1), -1), options.length - 1);
      options.forEach((option, number) => (option.ariaSelected = number === active));
      options[active]?.scrollIntoView({ block: "nearest" });
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  };
  input.dataset.lmSuppressShortcuts = true; // JupyterLab would take Enter and the arrows for its cells.
  model.on("change:value", draw);
  draw();
}

export default { render };
