// Sends a file a piece at a time; the kernel asks for each next one.

const PIECE_BYTES = 2 << 20;

function render({ model, el }) {
  const picker = add(el, "input", { type: "file", hidden: true });
  const button = add(el, "button", { className: "jupyter-button wb-upload", textContent: "Upload" });
  button.title = "Copy a file from this computer into the folder uploads, and open it";
  let file;

  async function send(offset) {
    const { name, size } = file;
    button.textContent = `Upload ${Math.floor((100 * offset) / (size || 1))}%`;
    try {
      ask(model, el, { name, size, offset }, [await file.slice(offset, offset + PIECE_BYTES).arrayBuffer()]);
    } catch {
      button.textContent = "Upload: the file could not be read";
    }
  }

  button.onclick = () => picker.click();
  picker.onchange = () => {
    [file] = picker.files;
    picker.value = ""; // So that the same file can be chosen again.
    if (file) send(0);
  };
  model.on("msg:custom", ({ offset }) => {
    if (file && offset !== null) return send(offset);
    [file, button.textContent] = [undefined, "Upload"];
  });
}

export default { render };
