// What the scripts of all pages build their elements with. Text is always added as text.
const byId = (id) => document.getElementById(id);
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
