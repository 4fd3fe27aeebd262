export const $ = (id) => document.getElementById(id);

// Strings become text nodes, so nothing from a dataset is ever read as markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const distinct = (values) =>
  [...new Set(values)].sort((a, b) => String(a).localeCompare(String(b), "en", { numeric: true }));

export async function api(route, values = {}, options = {}) {
  const response = await fetch(`api/${route}?${query(values)}`.replace(/\?$/, ""), options).catch(() => {
    throw new Error("bopkit view does not answer. Start it again.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// The whole state of the page is in the address's fragment.
export const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (state) => `#${query(state)}`.replaceAll("%2C", ",");

export function pictureUrl({ split, scene, camera, image, layers, object }, size) {
  return `picture?${query({ split, scene, camera, image, layers, object, size })}`;
}
