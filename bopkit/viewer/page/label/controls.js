// The keys and the buttons. A button names its control with `data-does`, and shows its key.
import { $, element, refill } from "../common.js";
import { isBehind } from "../navigation.js";
import * as actions from "./actions.js";
import { session } from "./session.js";
import { frame } from "./stage.js";

const stride = (isShifted) => (isShifted ? 10 : 1);
const nudging = (key, direction) => [key, (isShifted) => actions.nudge(direction, isShifted)];

// Each has its key, and a function that is told whether Shift is held.
const CONTROLS = {
  previous: ["ArrowLeft", (isShifted) => actions.stepFrames(-stride(isShifted))],
  next: ["ArrowRight", (isShifted) => actions.stepFrames(stride(isShifted))],
  first: ["Home", () => actions.stepFrames(-Infinity)],
  last: ["End", () => actions.stepFrames(Infinity)],
  previousSequence: ["ArrowUp", () => actions.stepSequences(-1)],
  nextSequence: ["ArrowDown", () => actions.stepSequences(1)],
  needy: ["n", actions.toNextNeedy],
  proposal: [" ", (isShifted) => actions.stepProposals(isShifted ? -1 : 1)],
  accept: ["Enter", actions.accept],
  cancel: ["Escape", actions.cancel],
  pairs: ["p", actions.togglePairs],
  again: ["c", actions.placeAgain],
  flip: ["f", actions.flip],
  snap: ["s", actions.snap],
  moving: ["m", actions.toggleMoving],
  remove: ["Delete", actions.remove],
  turning: ["t", () => actions.toggle("turning")],
  left: nudging("j", [-1, 0, 0]),
  right: nudging("l", [1, 0, 0]),
  up: nudging("i", [0, -1, 0]),
  down: nudging("k", [0, 1, 0]),
  nearer: nudging("h", [0, 0, -1]),
  farther: nudging("y", [0, 0, 1]),
  range: ["b", actions.beginRange],
  drop: ["x", actions.toggleDropped],
  undo: ["z", actions.undo],
  overlay: ["o", () => actions.toggle("bare")],
  mesh: ["e", () => actions.toggle("mesh")],
  axes: ["a", () => actions.toggle("axes")],
  depth: ["d", () => actions.toggle("depth")],
  zoomIn: ["+", () => frame.zoomBy(1.5)],
  zoomOut: ["-", () => frame.zoomBy(1 / 1.5)],
  zoomBack: ["0", () => frame.zoomBy(0)],
};
const SAME_AS = { Backspace: "Delete", "=": "+" };
const CAPS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space", Escape: "Esc", Delete: "Del" };
const REPEATING = /^(Arrow.*|[ijklhyz+-])$/; // holding any other key does it once

export const kbd = (text) => element("kbd", {}, text);
export const keyOf = (name) => kbd(CAPS[CONTROLS[name][0]] ?? CONTROLS[name][0]);

export function button(name, text) {
  const node = element("button", { name }, text, keyOf(name));
  node.dataset.does = name;
  return node;
}

export const buttonOf = (name) => document.querySelector(`[data-does=${name}]`);

function actionOf(key) {
  const object = /^[1-9]$/.test(key) && session.capture?.objects[key - 1];
  return object ? () => actions.chooseObject(object.id) : Object.values(CONTROLS).find(([own]) => own === key)?.[1];
}

function onKey(event) {
  const key = SAME_AS[event.key] ?? (event.key.length > 1 ? event.key : event.key.toLowerCase());
  if (event.altKey || ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey))) return;
  if (["Enter", " "].includes(key) && event.target.matches("button, select")) return; // it was reached with Tab
  const action = actionOf(key);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || (REPEATING.test(key) && !isBehind())) action(event.shiftKey); // a held key never builds a queue
}

function onClick({ target, shiftKey, detail }) {
  const pressed = target.closest("button");
  if (detail) pressed?.blur(); // so that Enter accepts, and does not press it again
  CONTROLS[pressed?.dataset.does]?.[1](shiftKey);
}

export function startControls() {
  const line = (text, ...keys) => element("p", { className: "fact dim" }, text, element("span", {}, ...keys));
  refill($("keys"), [
    line("Choose an object", kbd("1"), "to", kbd("9")),
    line("Next proposal", keyOf("proposal")),
    line("Accept it", keyOf("accept")),
    line("Frame", keyOf("previous"), keyOf("next")),
    line("Ten frames", kbd("Shift"), keyOf("previous"), keyOf("next")),
    line("Sequence", keyOf("previousSequence"), keyOf("nextSequence")),
    line("Next frame to fix", keyOf("needy")),
    line("Nudge", ...["up", "left", "down", "right", "farther", "nearer"].map(keyOf)),
    line("Begin a range", keyOf("range")),
    line("Drop or restore", keyOf("drop")),
    line("Zoom", "wheel", keyOf("zoomIn"), keyOf("zoomOut"), keyOf("zoomBack")),
    line("Pan", "drag"),
  ]);
  for (const node of document.querySelectorAll("[data-does]")) node.append(keyOf(node.dataset.does));
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
}
