// Sends the kernel something that will change the view, and tells the widget's status to wait for it.
// While it waits for a mere refinement, the view is not dimmed.

function ask(model, el, message, buffers, isRefinement = false) {
  model.send(message, undefined, buffers);
  el.dispatchEvent(new CustomEvent("wb-asked", { bubbles: true, detail: { isRefinement } }));
}

const add = (parent, tag, properties) => Object.assign(parent.appendChild(document.createElement(tag)), properties);
