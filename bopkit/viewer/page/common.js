// Building the page's elements, and wording numbers.
export const $ = (id) => document.getElementById(id);

// Strings become text nodes, so nothing from a dataset is ever read as markup.
export function element(tag, { style, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const dim = (...children) => element("span", { className: "dim" }, ...children);
export const note = (...children) => element("p", { className: "dim" }, ...children);
export const tableRow = (tag, cells, properties) =>
  element("tr", properties, ...cells.map((cell) => element(tag, {}, ...[cell].flat())));

// Leaves a panel alone if it would look the same, so that no open menu closes and no click is lost.
export function refill(panel, children) {
  const nodes = children.map((child) => (child instanceof Node ? child : new Text(child))).filter((node) => node.data !== "");
  const isSame = (node, index) => node.isEqualNode(panel.childNodes[index]);
  if (nodes.length === panel.childNodes.length && nodes.every(isSame)) return resetControls(panel);
  const focused = panel.contains(document.activeElement) && document.activeElement.name;
  panel.replaceChildren(...nodes);
  if (focused) [...panel.querySelectorAll("[name]")].find((control) => control.name === focused)?.focus();
}

// A control may show a choice that came to nothing.
function resetControls(panel) {
  for (const option of panel.querySelectorAll("option[selected]:not(:checked)")) option.selected = true;
  for (const box of panel.querySelectorAll("[type=checkbox]")) box.checked = box.defaultChecked;
}

export const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: Number.isInteger(value) ? 21 : 4 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const length = (mm) => (mm == null ? "–" : `${number(mm)} mm`);
export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

export function objectName(dataset, id) {
  const name = dataset.objects.find((each) => each.id === id)?.name;
  return name ? `${id} ${name}` : `object ${id}`;
}

// Numbers compare by value, also inside a name such as E0.25G16. A hyphen after a letter or digit is no minus sign.
function naturally(a, b) {
  const [left, right] = [a, b].map((value) => String(value).split(/((?:(?<![a-z\d])-)?\d+(?:\.\d+)?(?:e-\d+)?)/i));
  const orders = left.map((part, at) => (at >= right.length ? 1 : at % 2 ? part - right[at] : part.localeCompare(right[at], "en")));
  return orders.find(Boolean) ?? left.length - right.length;
}

export const distinct = (values) => [...new Set(values)].sort(naturally);
