// Starts the page of `bopkit spot-check`, and shows what the state names.
import { $, number } from "../common.js";
import { isBehind, start } from "../navigation.js";
import { check, isOpen, objectOf, reload } from "./check.js";
import { showTask, startClicks } from "./clicks.js";
import { showKeypoints, startKeypoints } from "./keypoints.js";
import { showResults } from "./results.js";

const PAGES = { keypoints: showKeypoints, clicks: showTask, results: showResults };

// New work begins with the keypoints, and other work where it stopped.
async function settle(asked) {
  if (!check.objects.length) await reload();
  const open = check.tasks.findIndex(isOpen);
  const usual = check.tasks.every(isOpen) ? "keypoints" : open < 0 ? "results" : "clicks";
  const page = !check.tasks.length ? "keypoints" : Object.hasOwn(PAGES, asked.page) ? asked.page : usual;
  const task = /^\d+$/.test(asked.task) && check.tasks[asked.task] ? asked.task : Math.max(open, 0);
  const object = (objectOf(asked.object) ?? check.objects[0])?.id;
  return { state: { page, task: page === "clicks" ? String(task) : null, object: page === "keypoints" ? String(object) : null } };
}

async function show({ state }) {
  const done = check.tasks.filter((task) => !isOpen(task)).length;
  $("name").textContent = check.name;
  document.title = `${check.name} · bopkit spot-check`;
  Object.assign($("done"), { max: check.tasks.length || 1, value: done });
  $("count").textContent = `${number(done)} of ${number(check.tasks.length)} answered and saved`;
  for (const tab of document.querySelectorAll(".tabs a")) tab.ariaCurrent = tab.hash === `#page=${state.page}`;
  document.body.dataset.page = state.page;
  await PAGES[state.page](state);
}

function fail({ message }) {
  Object.assign($("failure"), { textContent: message[0].toUpperCase() + message.slice(1), hidden: false });
}

for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => ($("failure").hidden = true), { capture: true });
addEventListener("beforeunload", (event) => isBehind() && event.preventDefault());
startKeypoints(fail);
startClicks(fail);
start({ settle, show, fail });
