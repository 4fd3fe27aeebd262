// Placing an object: from a click, or from pairs of points on its mesh and in the picture.
// The state has the `object`, the `click` or else `points` and `pixels`, and the `choice` among the proposals.
// With an `instance` too, that instance is placed anew.
import { api, query } from "../api.js";
import { refresh } from "../navigation.js";

export const LEAST_PAIRS = 4;
export const NOT_PLACING = { click: null, points: null, pixels: null, choice: null };

export const listOf = (text) => (text ? text.split("_").map((point) => point.split(",").map(Number)) : []);
const textOf = (list) => list.map((point) => point.map((value) => Number(value.toFixed(2)))).join("_") || null;

export const isMeasurable = ({ sequence, object }) => sequence.has_depth && !object?.is_transparent;
export const usesPairs = (place) => Boolean(place.state.pairs) || !isMeasurable(place);

// A second click on the same side corrects the first, for as long as that has no partner.
export function withHalfPair(state, side, point) {
  const others = listOf(state[side === "points" ? "pixels" : "points"]);
  return { ...state, [side]: textOf([...listOf(state[side]).slice(0, others.length), point]) };
}

export function withoutLastPair(state) {
  const [points, pixels] = [listOf(state.points), listOf(state.pixels)];
  const count = Math.max(points.length, pixels.length) - 1;
  return { ...state, points: textOf(points.slice(0, count)), pixels: textOf(pixels.slice(0, count)) };
}

export const withClick = (place, pixel) =>
  (usesPairs(place) ? withHalfPair(place.state, "pixels", pixel) : { ...place.state, click: textOf([pixel]), choice: null });

function question(place) {
  const { state, object, at } = place;
  if (!object) return null;
  if (!usesPairs(place)) return state.click && { ...at, object: object.id, click: state.click };
  const [points, pixels] = [listOf(state.points), listOf(state.pixels)];
  const count = Math.min(points.length, pixels.length);
  return count >= LEAST_PAIRS && { ...at, object: object.id, points: points.slice(0, count), pixels: pixels.slice(0, count) };
}

let latest = null;

// Gives the search that the state asks for, or null. It runs beside the page's queue, and has `found` once it is `over`.
export function searchOf(place) {
  const values = question(place);
  if (!values) return (latest = null);
  const key = String(query(values));
  if (latest?.key !== key) {
    const search = latest = { key };
    search.over = api("proposals", values).catch(({ message }) => ({ proposals: [], refusal: message })).then((found) => {
      search.found = found;
      refresh();
      return found;
    });
  }
  return latest;
}

export const choiceOf = (state, { proposals }) => Math.max(proposals.findIndex((_, index) => String(index + 1) === state.choice), 0);
