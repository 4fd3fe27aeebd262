import { $, api, distinct, element, link, pictureUrl, readState } from "./common.js";
import { showFindings } from "./findings.js";
import { conditionText, layerOfKey, showChoices, showDetails, showLayers } from "./panels.js";
import { placeAfter, results, showRanking, worstPlace } from "./results.js";
import { gridRows, isSweep } from "./sweep.js";

const DEFAULT_LAYERS = results ? "outlines,estimates" : "outlines,axes";
const dataset = await api("dataset").catch((error) => {
  showMessage(error.message);
  throw error;
});
const splits = new Map();
let view = null; // what is on the screen
let pending = null; // the latest request that waits for it; a held key never builds a queue
let isBusy = false;

const layersOf = (state) => state.layers ?? DEFAULT_LAYERS;

function go(changes) {
  history.replaceState(null, "", link({ ...readState(), ...changes }));
  request();
}

async function request(move = {}) {
  pending = move;
  if (isBusy) return;
  isBusy = document.body.ariaBusy = true;
  while (pending) {
    const next = pending;
    pending = null;
    await update(next).catch((error) => showMessage(error.message));
  }
  isBusy = document.body.ariaBusy = false;
}

// Every press counts, though the frames between them may not be shown.
function step(name, by) {
  request({ [name]: (pending?.[name] ?? 0) + by });
}

function showMessage(text) {
  $("message").textContent = text;
  $("message").hidden = false;
  $("picture").hidden = $("grid").hidden = true;
}

// The scene that is asked for, or else the one most like the scene on the screen.
function startingScene(scenes, id) {
  const exact = scenes.findIndex((scene) => String(scene.id) === id);
  if (exact >= 0 || !view?.scene) return Math.max(exact, 0);
  const { sequence, conditions } = view.scene;
  const likeness = scenes.map((scene) =>
    100 * (scene.sequence === sequence) + Object.keys(conditions).filter((name) => scene.conditions[name] === conditions[name]).length);
  return Math.max(likeness.indexOf(Math.max(...likeness)), 0);
}

// Scenes are opened one by one, round the split, until one has an image that passes the filter.
async function findScene({ split, camera, object }, scenes, start, direction) {
  for (let tried = 0; tried < scenes.length && !(tried && pending); tried++) {
    const scene = scenes.at((start + direction * tried) % scenes.length);
    if (tried > 3) showMessage(`Looking in scene ${scene.id}…`);
    const images = await api("images", { split, camera, object, scene: scene.id });
    if (images.length) return { scene, images };
  }
  return { scene: null, images: [] };
}

async function locate(state, scenes, { byImages = 0, byScenes = 0 }) {
  const start = startingScene(scenes, state.scene) + byScenes;
  let found = await findScene(state, scenes, start, Math.sign(byScenes) || 1);
  const last = found.images.length - 1;
  const nearest = found.images.findIndex((id) => id >= Number(state.image ?? 0));
  const from = nearest < 0 ? last : nearest;
  if (!found.scene || !(byImages > 0 ? from === last : byImages < 0 && from === 0)) {
    return { ...found, index: Math.max(0, Math.min(from + byImages, last)) };
  }
  if (state.grid) return { ...found, index: byImages > 0 ? 0 : last };
  const direction = Math.sign(byImages);
  found = await findScene(state, scenes, scenes.indexOf(found.scene) + direction, direction);
  return { ...found, index: direction > 0 ? 0 : found.images.length - 1 };
}

async function update(move) {
  const asked = location.hash;
  const state = readState();
  state.layers = layersOf(state);
  if (!dataset.splits.includes(state.split)) state.split = dataset.splits[0];
  if (!view) showChoices({ dataset, state, all: [], scenes: [], cameras: [] }, go); // the split may fail to open
  if (!splits.has(state.split)) splits.set(state.split, await api("split", { split: state.split }));
  const { scenes: all, problems, private: isPrivate } = splits.get(state.split);
  const cameras = distinct(all.flatMap((scene) => scene.cameras));
  if (!cameras.includes(state.camera)) state.camera = cameras[0];
  const filters = Object.entries(state).filter(([key]) => key.startsWith("where."));
  const scenes = all.filter((scene) => scene.cameras.includes(state.camera)
    && filters.every(([key, value]) => conditionText(scene.conditions[key.slice("where.".length)]) === value));
  const { scene, images, index } = await locate(state, scenes, move);
  if (location.hash !== asked || (!scene && pending)) return;
  const missed = move.isLink && scene && state.scene && state.image && !(state.scene == scene.id && state.image == images[index])
    ? [`Scene ${state.scene} has no image ${state.image} to show. This is the nearest.`] : [];
  if (scene) Object.assign(state, { scene: String(scene.id), image: String(images[index]) });
  history.replaceState(null, "", link({ ...state, camera: state.camera || null }));
  view = { dataset, state, all, scenes, cameras, scene, images, index, isPrivate };
  showChoices(view, go);
  showPosition(view);
  if (results) showRanking(view);
  const frame = scene && await api("frame", state).catch(({ message }) => ({ objects: [], problems: [message] }));
  const notes = [...missed, ...dataset.problems, ...problems, ...(frame?.problems ?? [])];
  $("problems").replaceChildren(...notes.map((text) => element("p", {}, text)));
  showLayers(view, frame, toggleLayer);
  showDetails(view, frame);
  await showStage(view, frame);
}

function showPosition({ state, scene, images, index }) {
  $("title").textContent = scene ? `${state.split} / scene ${state.scene} / image ${state.image}` : state.split;
  Object.assign($("slider"), { max: Math.max(images.length - 1, 0), value: index });
  $("position").textContent = scene ? `${index + 1} of ${images.length}` : "";
  $("image").value = scene ? state.image : "";
  $("sweep").hidden = !(scene && isSweep(scene));
  $("sweep").ariaPressed = Boolean(state.grid);
}

async function showStage({ state, all, scene }, frame) {
  if (!scene) return showMessage("No image passes these filters.");
  const isGrid = Boolean(state.grid) && isSweep(scene);
  if (isGrid) {
    $("grid").replaceChildren(...gridRows(all, scene, state));
    fitGrid(frame.size ?? [4, 3]);
  } else if (frame.size) {
    const zoom = $("picture").classList.contains("zoomed") ? 2 : 1;
    const fit = Math.min($("stage").clientWidth / frame.size[0], $("stage").clientHeight / frame.size[1]);
    $("picture").src = pictureUrl(state, Math.ceil(Math.max(...frame.size) * fit * zoom * devicePixelRatio));
    if (!await $("picture").decode().then(() => true, () => false)) return showMessage("This frame cannot be drawn.");
  } else {
    return showMessage("This frame's picture cannot be read.");
  }
  $("message").hidden = true;
  $("grid").hidden = !isGrid;
  $("picture").hidden = isGrid;
}

function fitGrid([width, height]) {
  const rows = $("grid").rows;
  const columns = Math.max(...[...rows].map((row) => row.cells.length)) - 1;
  const cellHeight = Math.max(($("stage").clientHeight - 34) / (rows.length - 1) - 6, 60);
  $("grid").style.width = `min(100%, ${90 + columns * (cellHeight * width / height + 6)}px)`;
  for (const picture of $("grid").querySelectorAll("img")) picture.style.aspectRatio = width / height;
}

function toggleLayer(name) {
  const chosen = layersOf(readState()).split(",");
  go({ layers: dataset.layers.filter((each) => chosen.includes(each) !== (each === name)).join(",") });
}

const toggleGrid = () => $("sweep").hidden || go({ grid: readState().grid ? null : 1 });

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === $("image")) return;
  if (event.target.matches("select") && !/Arrow(Left|Right)/.test(event.key)) return;
  const stride = event.shiftKey ? 10 : 1;
  const moves = {
    ArrowLeft: ["byImages", -stride], ArrowRight: ["byImages", stride],
    ArrowUp: ["byScenes", -1], ArrowDown: ["byScenes", 1],
  };
  if (event.key in moves) {
    if (!(event.repeat && pending)) step(...moves[event.key]);
  } else if (event.key === "g") toggleGrid();
  else if (results && view && /^[np]$/.test(event.key)) go(placeAfter({ ...view, state: readState() }, event.key === "n" ? 1 : -1));
  else if (dataset.layers.includes(layerOfKey(event.key))) toggleLayer(layerOfKey(event.key));
  else return;
  event.preventDefault();
}

function zoomAt({ offsetX, offsetY }) {
  $("picture").classList.toggle("zoomed");
  $("stage").scrollTo(2 * offsetX, 2 * offsetY);
  request();
}

$("name").textContent = dataset.name;
document.title = `${dataset.name} · bopkit view`;
$("previous").onclick = () => step("byImages", -1);
$("next").onclick = () => step("byImages", 1);
$("slider").oninput = () => go({ image: view.images[$("slider").value] });
$("image").onchange = () => go({ image: $("image").value });
$("sweep").onclick = toggleGrid;
$("picture").onclick = zoomAt;
$("validate").onclick = () => showFindings("POST");
addEventListener("keydown", onKey);
addEventListener("hashchange", () => request({ isLink: true }));
addEventListener("resize", () => request());
if (location.hash) request({ isLink: true });
else go(worstPlace());
showFindings();
