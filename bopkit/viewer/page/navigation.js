// The state of the page, which is all in the address's fragment, and the queue of changes to it.
import { query } from "./api.js";

export const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = (state) => `#${query(state)}`.replaceAll("%2C", ",");
export const pageOf = (state) => state.page ?? (state.scene || state.image ? "frames" : "overview");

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

async function make({ next, kind }) {
  const origin = location.hash;
  const before = readState();
  const asked = link(await next(before));
  if (location.hash !== origin) return null; // a link was followed meanwhile
  const isNewEntry = asked !== link(before) && (kind === "jump" || (kind === "step" && history.state !== "step"));
  if (isNewEntry) history.pushState(kind, "", asked);
  else replaceAddress(asked);
  const address = location.hash;
  const view = await page.settle(readState(), before);
  if (location.hash !== address) return null;
  replaceAddress(link({ ...view.state, camera: view.state.camera || null }));
  return view;
}

// Browsers limit how often a page may do this.
function replaceAddress(address) {
  if (address !== location.hash) history.replaceState(history.state, "", address);
}
