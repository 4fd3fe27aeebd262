// The overview's small charts.
import { counted, dim, element, number, svg } from "./common.js";

export const bar = (share) => element("span", { className: "meter" }, element("span", { style: { width: `${100 * share}%` } }));

const axis = (...ticks) => element("div", { className: "axis" }, ...ticks.map((tick) => dim(tick)));

// `word` gives the text of a value on the axis.
export function histogram({ counts, edges }, word) {
  const most = Math.max(...counts);
  const bars = counts.map((count, at) => element("span", { title: `${word(edges[at])} to ${word(edges[at + 1])}: ${counted(count, "label")}` },
    element("span", { style: { height: count ? `max(2px, ${100 * count / most}%)` : 0 } })));
  return [element("div", { className: "histogram" }, ...bars), axis(...[0, counts.length >> 1, counts.length].map((at) => word(edges[at])))];
}

// Rows run from the model's +z axis to its -z axis, and every cell covers the same share of the sphere.
export function viewpointMap(rows) {
  const most = Math.max(...rows.flat());
  const [height, width] = [rows.length, rows[0].length];
  const elevation = (y) => Math.round(Math.asin(1 - 2 * y / height) * 180 / Math.PI);
  const azimuth = (x) => Math.round(360 * x / width - 180);
  const cells = rows.flatMap((row, y) => row.map((count, x) => {
    const look = count ? { class: "seen", opacity: 0.3 + 0.7 * Math.log1p(count) / Math.log1p(most) } : {};
    const where = `azimuth ${azimuth(x)}° to ${azimuth(x + 1)}°, elevation ${elevation(y + 1)}° to ${elevation(y)}°`;
    return svg("rect", { x, y, width: 0.9, height: 0.9, rx: 0.12, ...look }, svg("title", {}, `${where}: ${number(count)}`));
  }));
  const map = svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" }, ...cells);
  return [element("div", { className: "viewpoints" }, axis("+z", "−z"), map, element("span"), axis("−x", "−y", "+x", "+y", "−x"))];
}
