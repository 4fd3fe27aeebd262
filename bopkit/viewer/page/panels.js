// What surrounds the picture. `go` changes part of the state.
import { $, counted, distinct, element } from "./common.js";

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
export const conditionText = (value) => String(value ?? "none");
const yesOrNo = (text) => (text === "true" ? "yes" : text === "false" ? "no" : text);
export const errorText = (mssd) => (mssd == null ? "no truth" : mssd.toFixed(3));
const rgb = (colour) => `rgb(${colour})`;
const length = (mm) => (mm == null ? "–" : `${mm.toLocaleString("en", { maximumSignificantDigits: 4 })} mm`);

export function objectName(dataset, id) {
  const name = dataset.objects.find((each) => each.id === id)?.name;
  return name ? `${id} ${name}` : `object ${id}`;
}

// Replaces a panel's controls without taking the keyboard's focus from them.
function refill(id, children) {
  const focused = document.activeElement.name;
  $(id).replaceChildren(...children);
  [...$(id).querySelectorAll("[name]")].find((control) => control.name === focused)?.focus();
}

export function showChoices({ dataset, state, all, scenes, cameras }, go) {
  const choice = (title, name, options, resets = {}) => {
    const select = element("select", { name }, ...options.map(([value, text]) => new Option(text ?? "all")));
    select.selectedIndex = options.findIndex(([value]) => value === (state[name] ?? null));
    select.onchange = () => go({ ...resets, [name]: options[select.selectedIndex][0] });
    select.onpointerdown = () => select.addEventListener("change", () => select.blur());
    return element("label", { className: "choice", title }, element("span", { className: "dim" }, title), select);
  };
  const cleared = Object.fromEntries(Object.keys(state).filter((key) => key !== "layers").map((key) => [key, null]));
  const conditions = distinct(all.flatMap((scene) => Object.keys(scene.conditions))).map((name) => {
    const values = distinct(all.map((scene) => conditionText(scene.conditions[name])));
    return values.length > 1 ? choice(name, `where.${name}`, [[null], ...values.map((value) => [value, yesOrNo(value)])]) : "";
  });
  refill("choices", [
    choice("split", "split", dataset.splits.map((name) => [name, name]), cleared),
    cameras.length > 1 ? choice("camera", "camera", cameras.map((name) => [name, name || "main"])) : "",
    choice("object", "object", [[null], ...dataset.objects.map(({ id }) => [String(id), objectName(dataset, id)])]),
    ...conditions,
    choice("scene", "scene", scenes.map(({ id, sequence }) => [String(id), `${id} ${sequence ?? ""}`])),
  ]);
  const count = scenes.every((scene) => scene.samples != null) && scenes.reduce((sum, scene) => sum + scene.samples, 0);
  const parts = [dataset.kind === "shards" && "shards", counted(scenes.length, "scene"), count && counted(count, "image")];
  $("summary").textContent = parts.filter(Boolean).join(" · ");
}

function legend(title, stops, low, high) {
  const ramp = element("span", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${stops.map(rgb)})`;
  return element("div", { className: "bar" }, element("span", { className: "dim" }, title), low, ramp, high);
}

export function showLayers({ dataset, state }, frame, toggle) {
  const chosen = state.layers.split(",");
  refill("layers", dataset.layers.map((name) => {
    const [title, key, isThere] = LAYERS[name];
    const box = element("input", { type: "checkbox", name, checked: chosen.includes(name), onchange: () => toggle(name) });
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

export function showDetails({ dataset, scene, isPrivate }, frame) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...[cell].flat())));
  const named = (id, colour) => {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = rgb(colour);
    return [swatch, objectName(dataset, id)];
  };
  const rows = (frame?.objects ?? []).map(({ id, colour, distance_mm, visib_fract }) => {
    const visible = visib_fract == null ? "–" : `${Math.round(100 * visib_fract)}%`;
    return row("td", [named(id, colour), length(distance_mm), visible]);
  });
  $("objects").replaceChildren(row("th", rows.length ? ["", "distance", "visible"] : [isPrivate ? "This split's poses are private" : "No poses"]), ...rows);
  const estimates = (frame?.estimates ?? []).map(({ id, colour, score, mssd }) =>
    row("td", [named(id, colour), score.toFixed(2), errorText(mssd)]));
  $("estimates").replaceChildren(estimates.length ? row("th", ["estimates", "score", "MSSD"]) : "", ...estimates);
  const facts = [["size", frame?.size?.join(" × ")], ["lens", frame?.lens], ["sequence", scene?.sequence]];
  $("facts").replaceChildren(
    ...[...facts, ...Object.entries(scene?.conditions ?? {})]
      .filter(([, value]) => value != null)
      .map(([name, value]) => element("p", { className: "fact" }, element("span", { className: "dim" }, name), yesOrNo(String(value)))),
  );
}
