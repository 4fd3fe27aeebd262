// The estimates, worst first. A row of the ranking is [scene, image, object, error].
import { $, api, element, link } from "./common.js";
import { errorText, objectName } from "./panels.js";

const LISTED = 9;

export const results = await api("results");

const placeOf = ([scene, image], rank) => ({ split: results.split, camera: results.camera, scene, image, rank });

export const worstPlace = () => (results?.ranking.length ? placeOf(results.ranking[0], 0) : {});

// The ranks that pass the filters, and where among them the page is.
function ranked({ state, scenes }) {
  const ids = new Set(state.split === results.split ? scenes.map(({ id }) => id) : []);
  const passes = ([scene, , object]) => ids.has(scene) && (state.object ?? String(object)) === String(object);
  const ranks = [...results.ranking.keys()].filter((rank) => passes(results.ranking[rank]));
  return { ranks, at: ranks.indexOf(Number(state.rank)) };
}

export function placeAfter(view, steps) {
  const { ranks, at } = ranked(view);
  const rank = ranks[Math.max(0, Math.min(at + steps, ranks.length - 1))];
  return rank === undefined ? {} : placeOf(results.ranking[rank], rank);
}

export function showRanking(view) {
  const { ranks, at } = ranked(view);
  const first = Math.max(0, Math.min(at - (LISTED >> 1), ranks.length - LISTED));
  const rows = ranks.slice(first, first + LISTED).map((rank) => {
    const [scene, image, object, error] = results.ranking[rank];
    const href = link({ ...view.state, ...placeOf(results.ranking[rank], rank) });
    const isShown = rank === ranks[at] && `${scene}/${image}` === `${view.state.scene}/${view.state.image}`;
    const name = element("span", {}, `${rank + 1}. ${scene}/${image} · ${objectName(view.dataset, object)}`);
    return element("a", { href, className: isShown ? "fact current" : "fact" }, name, errorText(error));
  });
  $("ranking").replaceChildren(...(rows.length ? rows : [`No estimate passes these filters. They are of ${results.split}.`]));
  $("recall").textContent = `MSSD in diameters · AR ${results.recall.toFixed(3)}.`;
  $("results").hidden = false;
}
