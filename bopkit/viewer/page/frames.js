// The page that shows one frame.
import { api, frameOf, pictureUrl } from "./api.js";
import { $, element, refill } from "./common.js";
import { showLabels, showOverlay } from "./labels.js";
import { showLayers } from "./layers.js";
import { toggleMarks } from "./marks.js";
import { change, go, refresh } from "./navigation.js";
import { showRanking } from "./results.js";
import { scopeOf } from "./scope.js";
import { session } from "./session.js";
import { locate, stateAt, stepImages } from "./stepping.js";
import { gridRows, isSweep, settingName } from "./sweep.js";

let images = []; // of the scene on the screen
let detour = null; // says that the frame on the screen is not the one that was asked for

const step = (find) => change(async (state) => stateAt(state, await find(await scopeOf(session.dataset, state))), "step");
export const stepBy = (steps) => step((scope) => stepImages(scope, steps));
export const stepScenes = (steps) => step((scope) => locate(scope, steps));
export const toggleGrid = () => $("sweep").hidden || change((state) => ({ ...state, grid: state.grid ? null : 1 }));

const placeText = (state) => [state.split, state.camera || "", state.scene, state.image].join("/");

export async function settleFrame(scope, before) {
  const asked = scope.state;
  const found = await locate(scope);
  const state = { ...stateAt(asked, found), camera: asked.camera };
  const changed = Object.keys({ ...before, ...asked }).filter((key) => (asked[key] || "") !== (before[key] || ""));
  const isMissing = found.scene && asked.scene && asked.image && !(asked.scene == state.scene && asked.image == state.image);
  const hasMoved = ["split", "camera", "scene", "image"].some((key) => key in before && changed.includes(key));
  if (isMissing || (hasMoved && !changed.includes("rank"))) delete state.focus;
  // A filter or another scene may well lack the image. Only an id that was typed or linked to needs a word.
  if (isMissing && !changed.some((key) => /^(scene|object|page|where\..*)$/.test(key))) {
    detour = { at: placeText(state), text: `Scene ${asked.scene} has no image ${asked.image} to show. This is the nearest.` };
  } else if (detour?.at !== placeText(state)) detour = null;
  return { ...scope, ...found, state };
}

export async function showFrame(view) {
  showPosition(view);
  showRanking(view);
  const frame = view.scene && await api("frame", frameOf(view.state))
    .catch(({ message }) => ({ objects: [], marked: [], problems: [message] }));
  const notes = [...(detour ? [detour.text] : []), ...view.problems, ...(frame?.problems ?? [])];
  refill($("problems"), notes.map((text) => element("p", {}, text)));
  showLayers(view, frame);
  showLabels(view, frame);
  const isMarked = Boolean(frame?.marked.includes(null));
  $("mark-frame").ariaPressed = isMarked;
  $("mark-frame").hidden = !frame;
  $("stage").classList.toggle("marked", isMarked);
  await showStage(view, frame);
}

function showPosition({ state, scene, index, ...view }) {
  images = view.images;
  $("title").textContent = scene ? `${state.split} / scene ${state.scene} / image ${state.image}` : state.split;
  $("setting").textContent = scene && isSweep(scene) ? settingName(scene) : "";
  Object.assign($("slider"), { max: Math.max(images.length - 1, 0), value: index });
  $("position").textContent = scene ? `${index + 1} of ${images.length}` : "";
  const wasTyping = isTyping();
  $("image").defaultValue = scene ? state.image : "";
  if (!wasTyping) $("image").value = $("image").defaultValue;
  $("sweep").hidden = !(scene && isSweep(scene));
  $("sweep").ariaPressed = Boolean(state.grid);
}

export const isTyping = () => document.activeElement === $("image") && $("image").value !== $("image").defaultValue;

function showMessage(text) {
  $("message").textContent = text;
  $("message").hidden = false;
  $("canvas").hidden = $("grid").hidden = true;
}

async function showStage(view, frame) {
  const { dataset, state, scene } = view;
  if (!scene) return showMessage(view.isBroken ? "This split cannot be read." : "No image passes these filters.");
  const isGrid = Boolean(state.grid) && isSweep(scene);
  if (isGrid) {
    $("grid").replaceChildren(...gridRows(view));
    fitGrid(frame.size ?? [4, 3]);
  } else if (frame.size) {
    const isZoomed = $("canvas").classList.contains("zoomed");
    const fit = Math.min($("stage").clientWidth / frame.size[0], $("stage").clientHeight / frame.size[1]);
    const url = pictureUrl(dataset, state, Math.ceil(Math.max(...frame.size) * fit * (isZoomed ? 2 : 1) * devicePixelRatio));
    if ($("picture").getAttribute("src") !== url) $("picture").src = url;
    if (!await $("picture").decode().then(() => true, () => false)) return showMessage("This frame cannot be drawn.");
    showOverlay(view, frame, fit * (isZoomed ? 3 : 1));
  } else {
    return showMessage("This frame's picture cannot be read.");
  }
  $("message").hidden = true;
  $("grid").hidden = !isGrid;
  $("canvas").hidden = isGrid;
}

function fitGrid([width, height]) {
  const rows = $("grid").rows;
  const columns = Math.max(...[...rows].map((row) => row.cells.length)) - 1;
  const cellHeight = Math.max(($("stage").clientHeight - 34) / (rows.length - 1) - 6, 60);
  $("grid").style.width = `min(100%, ${90 + columns * (cellHeight * width / height + 6)}px)`;
  for (const picture of $("grid").querySelectorAll("img")) picture.style.aspectRatio = width / height;
}

$("previous").onclick = () => stepBy(-1);
$("next").onclick = () => stepBy(1);
$("slider").oninput = () => go({ image: images[$("slider").value] }, "step");
$("sweep").onclick = toggleGrid;
$("mark-frame").onclick = () => toggleMarks(() => [null]);
$("image").onfocus = () => $("image").select();
$("image").onchange = () => {
  const id = $("image").value.trim();
  $("image").value = $("image").defaultValue;
  if (/^\d+$/.test(id)) go({ image: id });
};
$("picture").onclick = ({ offsetX, offsetY }) => {
  $("canvas").classList.toggle("zoomed");
  $("stage").scrollTo(2 * offsetX, 2 * offsetY);
  refresh();
};
