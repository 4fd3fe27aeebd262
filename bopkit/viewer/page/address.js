// The state of the page, which is all in the address's fragment.
import { query } from "./api.js";

// Browsers ignore a page that changes its address too often, so during a run of steps the address lags behind.
const LAG_MS = 300;
let fragment = location.hash; // of the state
let written = location.hash;
let timer = null;
let linksFollowed = 0;

export const link = (state) => `#${query(state)}`.replaceAll("%2C", ",");
export const pageOf = (state) => state.page ?? (state.scene || state.image ? "frames" : "overview");

// Returns a number that changes whenever a link, Back or Forward has set the state.
export function followLinks() {
  if (location.hash !== written) {
    fragment = written = location.hash;
    linksFollowed++;
  }
  return linksFollowed;
}

export function readState() {
  followLinks();
  return Object.fromEntries(new URLSearchParams(fragment.slice(1)));
}

function write() {
  clearTimeout(timer);
  timer = null;
  followLinks();
  if (fragment !== written) history.replaceState(history.state, "", fragment);
  fragment = written = location.hash;
}

export function replaceState(state, mayLag) {
  fragment = link(state);
  if (mayLag) timer ??= setTimeout(write, LAG_MS);
  else write();
}

export function pushState(state, kind) {
  write();
  history.pushState(kind, "", link(state));
  fragment = written = location.hash;
}
