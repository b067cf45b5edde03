// Sends the kernel something that will change the view, and tells the widget's status to wait for it.

function ask(model, el, message, buffers) {
  model.send(message, undefined, buffers);
  el.dispatchEvent(new Event("wb-asked", { bubbles: true }));
}

const add = (parent, tag, properties) => Object.assign(parent.appendChild(document.createElement(tag)), properties);
