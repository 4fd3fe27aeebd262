// Picking each object's keypoints on its mesh, and naming them.
import { post } from "../api.js";
import { $, dim, element, refill } from "../common.js";
import { change, go } from "../navigation.js";
import { MeshPicker } from "../picker.js";
import { check, objectOf, reload } from "./check.js";
import { forgetUndo } from "./clicks.js";

let picker = null;

export function startKeypoints(onError) {
  picker = new MeshPicker($("choosing"), { onPick: (picked) => edit(async (keypoints) => added(keypoints, await picked)), onError });
  $("object").onchange = ({ target }) => go({ object: target.value });
}

function added(keypoints, point) {
  let number = keypoints.length + 1;
  while (keypoints.some(([name]) => name === `point ${number}`)) number++;
  return point ? [...keypoints, [`point ${number}`, point]] : keypoints;
}

// `next` takes the shown object's pairs of name and point, and gives the new ones.
const edit = (next) => change(async (state) => {
  const { id, keypoints } = objectOf(state.object);
  await post("keypoints", { object: id, keypoints: await next(keypoints) });
  await reload();
  forgetUndo();
  return state;
}, "look");

function row([name, point], index) {
  const isIt = (other) => `${other[1]}` === `${point}`;
  const rename = ({ target: { value } }) => edit((all) => all.map((each) => (isIt(each) ? [value.trim(), point] : each)));
  const line = element("div", { className: "bar" }, dim(index + 1),
    element("input", { name: `name-${index}`, defaultValue: name, ariaLabel: `Name of point ${index + 1}`, onchange: rename }),
    element("button", { onclick: () => edit((all) => all.filter((each) => !isIt(each))) }, "Remove"));
  line.dataset.point = point; // or `refill` would keep the row of another object's point of this name
  return line;
}

export function showKeypoints(state) {
  const { id, keypoints } = objectOf(state.object);
  refill($("object"), check.objects.map((each) => element("option", { value: each.id, defaultSelected: each.id === id }, each.name)));
  refill($("points"), keypoints.map(row));
  return picker.show(id, keypoints.map(([, point]) => point));
}
