// The estimates, worst first, and the missed targets. A row of either is [scene, image, object, error, index].
import { link } from "./address.js";
import { $, clamp, counted, element, note, number, objectName, refill, sum } from "./common.js";
import { errorText } from "./labels.js";
import { change } from "./navigation.js";
import { scopeOf } from "./scope.js";
import { session } from "./session.js";

const LISTED = 7;

const rowsOf = (list) => session.results[list ? "missed" : "ranking"] ?? [];

function placeOf(list, rank) {
  const [scene, image, , , index] = rowsOf(list)[rank];
  const { split, cameras } = session.results;
  return { page: null, split, camera: cameras[scene], scene, image, list, rank, focus: list ? index : `e${index}` };
}

export const worstPlace = () => (session.results?.ranking?.length ? placeOf(null, 0) : {});

function passing({ state, scenes }) {
  const { split, cameras } = session.results;
  const isScored = (id) => state.split === split && state.camera === cameras?.[id];
  const ids = new Set(scenes.map(({ id }) => id).filter(isScored));
  return (scene, object) => ids.has(scene) && (state.object ?? String(object)) === String(object);
}

function ranksIn(scope, list) {
  const [passes, rows] = [passing(scope), rowsOf(list)];
  return [...rows.keys()].filter((rank) => passes(rows[rank][0], rows[rank][2]));
}

export const stepRanking = (steps) => change(async (state) => {
  const ranks = ranksIn(await scopeOf(session.dataset, state), state.list);
  const rank = ranks[clamp(ranks.indexOf(Number(state.rank)) + steps, 0, ranks.length - 1)];
  return rank === undefined ? state : { ...state, ...placeOf(state.list, rank) };
}, "step");

function recallText(view) {
  const { problem, recalls, split, camera } = session.results;
  if (problem) return problem;
  const passes = passing(view);
  const rows = recalls.filter(([scene, object]) => passes(scene, object));
  const targets = sum(rows.map((row) => row[2]));
  if (!targets) return `No target passes these filters. The results are of ${split}${camera && `, camera ${camera}`}.`;
  return `AR ${(sum(rows.map((row) => row[3])) / targets).toFixed(3)} by MSSD, over ${counted(targets, "target")}`;
}

export function showRanking(view) {
  $("results").hidden = !session.results;
  if (!session.results) return;
  const { state, dataset } = view;
  $("recall").textContent = recallText(view);
  $("recall").className = session.results.problem ? "error" : "";
  refill($("lists"), [[undefined, "Worst"], ["missed", "Missed"]].map(([list, title]) => {
    const ranks = ranksIn(view, list);
    const href = link({ ...state, list, ...(ranks.length ? placeOf(list, ranks[0]) : { rank: null }) });
    return element("a", { href, ariaCurrent: list === state.list }, `${title} ${number(ranks.length)}`);
  }));
  const ranks = ranksIn(view, state.list);
  const at = ranks.indexOf(Number(state.rank));
  const first = clamp(at - (LISTED >> 1), 0, ranks.length - LISTED);
  const rows = ranks.slice(first, first + LISTED).map((rank, place) => {
    const [scene, image, object, error] = rowsOf(state.list)[rank];
    const href = link({ ...state, ...placeOf(state.list, rank) });
    const isShown = rank === ranks[at] && `${scene}/${image}` === `${state.scene}/${state.image}`;
    const name = element("span", {}, `${first + place + 1}. ${scene}/${image} · ${objectName(dataset, object)}`);
    return element("a", { href, className: isShown ? "fact current" : "fact" }, name, state.list ? "" : errorText(error));
  });
  refill($("ranking"), rows.length ? rows : [note("None.")]);
}
