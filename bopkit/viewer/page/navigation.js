// The queue of changes to the state of the page.
import { followLinks, link, pushState, readState, replaceState } from "./address.js";

// A change of state is a function that takes the state and returns the next one.
const changes = [];
let page = null; // has `settle`, which makes a state one that can be shown, `show` and `fail`
let isBusy = false;

export const isBehind = () => changes.length > 0;

export function start(handlers) {
  page = handlers;
  addEventListener("hashchange", refresh);
  refresh();
}

// Back undoes a "jump", or a whole run of changes of the kind "step". It passes over those of the kind "look".
export function change(next, kind = "jump") {
  changes.push({ next, kind });
  if (page && !isBusy) work();
}

export const go = (values, kind) => change((state) => ({ ...state, ...values }), kind);
export const refresh = () => isBehind() || go({}, "look");

// Every change is made, in order, but only the last of a burst is drawn.
async function work() {
  isBusy = document.body.ariaBusy = true;
  while (isBehind()) {
    try {
      const view = await make(changes.shift());
      if (view && !isBehind()) await page.show(view);
    } catch (error) {
      page.fail(error);
    }
  }
  isBusy = document.body.ariaBusy = false;
}

// Gives what to show, or null if a link was followed meanwhile.
async function make({ next, kind }) {
  const links = followLinks();
  const before = readState();
  const asked = await next(before);
  if (followLinks() !== links) return null;
  const isInRun = kind === "step" && history.state === "step";
  if (kind === "look" || isInRun || link(asked) === link(before)) replaceState(asked, isInRun);
  else pushState(asked, kind);
  const view = await page.settle(readState(), before);
  if (followLinks() !== links) return null;
  replaceState({ ...view.state, camera: view.state.camera || null }, isInRun);
  return view;
}
