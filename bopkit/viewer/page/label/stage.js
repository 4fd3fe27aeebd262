// The frame with its labels and the proposal over it, and the mesh beside it while points are paired.
import { query } from "../api.js";
import { $, svg } from "../common.js";
import { change } from "../navigation.js";
import { MeshPicker } from "../picker.js";
import { pin, pinned, ZoomablePicture } from "../picture.js";
import { clickMesh, clickPicture } from "./actions.js";
import { listOf, usesPairs } from "./placing.js";
import { session } from "./session.js";
import { VERDICTS } from "./strip.js";

export const frame = new ZoomablePicture($("frame"), { onClick: clickPicture });
const mesh = new MeshPicker($("mesh"), { onPick: clickMesh, onError: (error) => change(() => Promise.reject(error)) });

export const colourOf = (object) => `rgb(${session.capture.objects.find(({ id }) => id === object).colour})`;

// Copies of one object are told apart by their order.
export function instanceName({ instances }, instance) {
  const copies = instances.filter(({ object }) => object === instance.object);
  const { name } = session.capture.objects.find(({ id }) => id === instance.object);
  return copies.length > 1 ? `${name} #${copies.indexOf(instance) + 1}` : name;
}

function posed({ at, state }, object, { pose, outline, axes, box: [x, y, width, height] }, { className, caption, isSolid }) {
  const top = outline.flat().reduce((best, point) => (point[1] < best[1] ? point : best), [0, Infinity]);
  const group = svg("g", { class: className },
    isSolid ? svg("image", { href: `surface?${query({ ...at, object, pose })}`, x, y, width, height, preserveAspectRatio: "none" }) : "",
    svg("path", { class: "outline", d: outline.map((points) => `M${points.join("L")}Z`).join("") }),
    ...(state.axes && axes ? [..."xyz"].map((name, axis) => svg("path", { class: name, d: `M${axes[0]}L${axes[axis + 1]}` })) : []),
    caption && outline.length ? pinned(top, "caption", svg("text", { y: top[1] < 15 ? 18 : -7 }, caption)) : "");
  group.style.color = colourOf(object);
  return group;
}

function labelShapes(view) {
  return view.sequence.instances.filter(({ id }) => view.labels[id] && !(view.proposal && id === view.instance?.id)).map((instance) => {
    const verdict = VERDICTS[instance.fits[view.index]];
    const isSelected = instance === view.instance;
    const name = instanceName(view.sequence, instance);
    const caption = verdict === "doubtful" ? `${name} · doubtful` : isSelected ? name : "";
    const className = `label ${verdict} ${isSelected ? "selected" : ""}`;
    return posed(view, instance.object, view.labels[instance.id], { className, caption, isSolid: view.state.mesh });
  });
}

export async function showStage(view) {
  const { state, object, proposal, found, at } = view;
  const isPairing = Boolean(object) && usesPairs(view);
  $("mesh").hidden = !isPairing;
  $("frame").classList.toggle("choosing", !object);
  $("frame").classList.toggle("dropped", view.sequence.dropped[view.index] === "x");
  const proposed = proposal ? posed(view, object.id, proposal, { className: "proposal", isSolid: true }) : "";
  const shapes = state.bare ? [] : [...labelShapes(view), proposed];
  const pins = isPairing
    ? listOf(state.pixels).map((pixel, index) => pin(pixel, index + 1, found?.outliers?.includes(index) ? "error" : ""))
    : listOf(state.click).map((pixel) => pin(pixel));
  const url = `picture?${query({ ...at, capture: session.capture.id, depth: view.sequence.has_depth ? state.depth : null })}`;
  await Promise.all([frame.show(url, [...shapes, ...pins]), isPairing && mesh.show(object.id, listOf(state.points))]);
}
