// Marking frames and labels, and the page that says how to drop them.
import { api, frameOf } from "./api.js";
import { command } from "./commands.js";
import { $, counted, dim, element, note, refill } from "./common.js";
import { thumbnail } from "./gallery.js";
import { change } from "./navigation.js";
import { act } from "./session.js";

const LISTED = 120;

// `choose` takes the state and gives the indices of labels, or null for the frame itself.
export const toggleMarks = (choose) => change(async (state) => {
  for (const instance of await choose(state)) await act("mark", { ...frameOf(state), instance });
  return state;
}, "look");

function markPanel(dataset, mark, layers) {
  const keep = element("button", { className: "mark", title: "Keep this", ariaLabel: "Keep this" }, "↩");
  keep.onclick = () => change((state) => act("mark", { ...frameOf(mark), instance: mark.instance }).then(() => state), "look");
  return element("div", {}, thumbnail(dataset, mark, { layers }, dim(mark.split)), keep);
}

function advice({ commands, needs_file }) {
  if (!commands.length) return "Download the list, and give it to bopkit convert --drop with these frames' scene folders.";
  const first = needs_file ? "Download drop.txt, and run this in its folder" : "Run this";
  return `${first} to write a copy of the dataset without them. The dataset itself stays as it is.`;
}

export async function showMarks({ dataset, state }) {
  const marks = await api("marks", { most: LISTED });
  const count = marks.frames + marks.labels;
  const parts = [marks.frames && counted(marks.frames, "frame"), marks.labels && counted(marks.labels, "label")];
  $("marks-title").textContent = count ? `${parts.filter(Boolean).join(" and ")} to drop` : "Nothing is marked";
  $("download").hidden = !count;
  $("clear-marks").hidden = !(count || marks.lapsed);
  refill($("dropping"), [
    note(count ? advice(marks) : "In a frame, press f to mark it, or × beside one of its labels. You then get the command that drops them."),
    ...marks.commands.map(command),
    marks.lapsed ? element("p", { className: "warning" }, `Left out: ${counted(marks.lapsed, "mark")} on what has since changed or gone.`) : "",
  ]);
  refill($("marked"), marks.listed.map((mark) => markPanel(dataset, mark, state.layers)));
  $("unlisted").textContent = count > LISTED ? `And ${counted(count - LISTED, "more mark")}.` : "";
}

$("clear-marks").onclick = () => confirm("Remove all marks?") && change((state) => act("clear-marks").then(() => state), "look");
