// What is drawn over the picture, and the legends of its colours.
import { $, dim, element, length, refill } from "./common.js";
import { change } from "./navigation.js";

const LAYERS = {
  outlines: ["Outlines", "o", (frame) => frame.lens && frame.objects.some((each) => each.has_mesh)],
  axes: ["Axes", "a", (frame) => frame.lens && frame.objects.length],
  boxes: ["Boxes", "b", (frame) => frame.objects.some((each) => each.has_box)],
  cuboids: ["3D boxes", "c", (frame) => LAYERS.outlines[2](frame)],
  masks: ["Masks", "m", (frame) => frame.objects.some((each) => each.has_mask)],
  depth: ["Depth", "d", (frame) => frame.depth_range_mm],
  residual: ["Depth residual", "r", (frame) => frame.depth_range_mm && LAYERS.outlines[2](frame)],
  estimates: ["Estimates", "e", (frame) => frame.lens && frame.estimates?.length],
};

export const layerOfKey = (key) => Object.keys(LAYERS).find((name) => LAYERS[name][1] === key);

export const toggleLayer = (name) => change((state) => {
  const chosen = (state.layers ?? "").split(",");
  return { ...state, layers: Object.keys(LAYERS).filter((each) => chosen.includes(each) !== (each === name)).join(",") };
}, "look");

function legend(title, stops, low, high) {
  const style = { background: `linear-gradient(to right, ${stops.map((colour) => `rgb(${colour})`)})` };
  return element("div", { className: "bar" }, dim(title), low, element("span", { className: "ramp", style }), high);
}

export function showLayers({ dataset, state }, frame) {
  const chosen = state.layers.split(",");
  refill($("layers"), dataset.layers.map((name) => {
    const [title, key, isThere] = LAYERS[name];
    const box = element("input", { type: "checkbox", name, defaultChecked: chosen.includes(name) });
    const look = frame && isThere(frame) ? { className: "layer" } : { className: "layer absent", title: "Not in this frame" };
    return element("label", look, box, title, element("kbd", {}, key));
  }));
  const isDrawn = (name) => frame && chosen.includes(name) && LAYERS[name][2](frame);
  const [low, high] = dataset.residual_range_mm;
  $("legends").replaceChildren(...[
    isDrawn("depth") && legend("Depth", dataset.ramps.depth, ...frame.depth_range_mm.map(length)),
    isDrawn("residual") && legend("Measured − rendered", dataset.ramps.residual, `${low} mm (nearer)`, `+${high} mm (farther)`),
  ].filter(Boolean));
}

$("layers").onchange = ({ target }) => toggleLayer(target.name);
