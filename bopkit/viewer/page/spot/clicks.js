// Asking for one keypoint at a time. Only the user's own clicks are drawn, and each frame opens unzoomed.
import { post, query } from "../api.js";
import { $, element, number, refill } from "../common.js";
import { change } from "../navigation.js";
import { MeshPicker } from "../picker.js";
import { pin, ZoomablePicture } from "../picture.js";
import { check, isOpen, objectOf } from "./check.js";

const ZOOM_STEP = 1.5;
let [picture, picker, shownFrame, undoable] = [null, null, null, []];

export const forgetUndo = () => (undoable = []);
const pictureUrl = (frame) => `picture?${query({ frame })}`;
const sharing = (task, ...keys) => check.tasks.filter(({ question }) => keys.every((key) => question[key] === task.question[key]));
const at = (task) => (task ? { page: "clicks", task: String(check.tasks.indexOf(task)) } : { page: "results" });

// An undefined pixel takes the answers back.
async function save(tasks, pixel) {
  await post(pixel === undefined ? "forget" : "answer", { questions: tasks.map(({ question }) => question), pixel });
  for (const task of tasks) task.pixel = pixel;
}

// Answers the shown task, and the open ones that share these keys with it. What comes while the page is busy would be
// for a task that the user has not seen yet.
function answer(pixel, ...keys) {
  if (document.body.ariaBusy === "true") return;
  change(async (state) => {
    const shown = check.tasks[state.task];
    const tasks = [shown, ...(keys.length ? sharing(shown, ...keys) : []).filter((task) => task !== shown && isOpen(task))];
    const before = { tasks, pixel: shown.pixel };
    await save(tasks, pixel);
    undoable.push(before);
    return at(check.tasks.slice(state.task).find(isOpen) ?? check.tasks.find(isOpen));
  }, "step");
}

// After a restart, it takes back the answer before the shown task.
const undo = () => change(async (state) => {
  const last = check.tasks.slice(0, state.task ?? undefined).findLast((task) => !isOpen(task));
  const { tasks, pixel } = undoable.at(-1) ?? { tasks: last ? [last] : [] };
  if (!tasks.length) return state;
  await save(tasks, undefined);
  if (pixel !== undefined) await save(tasks.slice(0, 1), pixel);
  undoable.pop();
  return at(tasks[0]);
}, "step");

const step = (by) => change((state) => at(check.tasks[Number(state.task) + by] ?? check.tasks[state.task]), "step");

const ACTIONS = [
  ["Skip point", "s", () => answer(null)],
  ["Skip object", "o", () => answer(null, "frame", "obj_id", "copy")],
  ["Skip frame", "f", () => answer(null, "frame")],
  ["Undo", "z", undo],
  ["Previous", "ArrowLeft", () => step(-1), "←"],
  ["Next", "ArrowRight", () => step(1), "→"],
  ["Zoom out", "-", () => picture.zoomBy(1 / ZOOM_STEP)],
  ["Zoom in", "+", () => picture.zoomBy(ZOOM_STEP)],
  ["Brighten", "b", () => $("frame").classList.toggle("bright")],
];

export function startClicks(onError) {
  picture = new ZoomablePicture($("frame"), { onClick: (pixel) => shownFrame !== null && answer(pixel) });
  picker = new MeshPicker($("showing"), { onError });
  refill($("actions"), ACTIONS.map(([text, key, onclick, sign]) => element("button", { onclick }, text, element("kbd", {}, sign ?? key))));
  addEventListener("keydown", (event) => {
    const action = ACTIONS.find(([, key]) => key === event.key)?.[2];
    const { page } = document.body.dataset;
    const isMeant = action === undo ? page !== "keypoints" : page === "clicks" && !(event.ctrlKey || event.metaKey || event.altKey);
    if (!action || !isMeant || (event.repeat && !event.key.startsWith("Arrow"))) return;
    event.preventDefault();
    action();
  });
}

export async function showTask(state) {
  const task = check.tasks[state.task];
  const { frame, split, scene_id, camera, im_id, obj_id, copy, keypoint, point_mm } = task.question;
  const { name, is_symmetric } = objectOf(obj_id);
  const copies = sharing(task, "frame", "obj_id", "keypoint").length;
  const frames = [...new Set(check.tasks.map(({ question }) => question.frame))];
  const place = frames.indexOf(frame);
  $("title").textContent = `Frame ${number(place + 1)} of ${number(frames.length)} · ${[split, scene_id, im_id, camera].filter((part) => part !== "").join(" / ")}`;
  $("subject").textContent = copies > 1 ? `${name}, ${copy + 1} of ${copies}` : name;
  refill($("wanted"), [isOpen(task) ? "Click on " : task.pixel ? "You clicked on " : "You skipped ", element("strong", {}, keypoint)]);
  $("advice").textContent = [
    is_symmetric ? "Any place that looks the same will do. Skip it if you see none." : "Skip it if you cannot see it, or cannot tell it from another place.",
    copies > 1 && `Take any ${name}${copy ? " that has no clicks yet" : ""}, and stay with it for all its points.`,
  ].filter(Boolean).join(" ");
  const pins = sharing(task, "frame").filter(({ pixel }) => pixel).map((each) => {
    const isOwn = each.question.obj_id === obj_id && each.question.copy === copy;
    return pin(each.pixel, each === task ? keypoint : "", isOwn ? "" : "faint");
  });
  if (frame !== shownFrame) {
    shownFrame = null; // a picture that fails to come takes no click
    $("frame").classList.add("blank");
    picture.zoomBy(0);
  }
  await Promise.all([picker.point(obj_id, point_mm), picture.show(pictureUrl(frame), pins)]);
  shownFrame = frame;
  $("frame").classList.remove("blank");
  if (place + 1 < frames.length) new Image().src = pictureUrl(frames[place + 1]); // the server keeps it ready
}
