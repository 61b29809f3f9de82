// Builds and updates the page. A string only ever becomes a text node or an attribute's value, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Functions that make elements: `div({class: "a"}, "text", child)`. The attributes may be left out. */
function tags(namespace) {
  const tag = (name) => (...parts) => {
    const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
    return fill(document.createElementNS(namespace, name), attributes, parts);
  };
  return new Proxy({}, { get: (_, name) => tag(name) });
}

export const html = tags("http://www.w3.org/1999/xhtml");
export const drawing = tags("http://www.w3.org/2000/svg");

/** Gives `shown` the children of `wanted`, in place, so that focus, selection and typing survive each refresh. */
export function update(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  olds.slice(news.length).forEach((old) => old.remove());
  news.forEach((next, index) => {
    const old = olds[index];
    if (!old) return shown.append(next);
    if (old.isEqualNode(next)) return;
    if (old.nodeName !== next.nodeName || old.nodeType === Node.TEXT_NODE) return old.replaceWith(next);
    for (const name of old.getAttributeNames()) {
      if (!next.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of next.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    update(old, next);
  });
}
