// The keyboard. Keys do the same wherever the focus is, unless an image id is being typed.
import { pageOf, readState } from "./address.js";
import { api, frameOf } from "./api.js";
import { $ } from "./common.js";
import { isTyping, stepBy, stepScenes, toggleGrid } from "./frames.js";
import { focusOf, toggleFocus } from "./labels.js";
import { layerOfKey, toggleLayer } from "./layers.js";
import { toggleMarks } from "./marks.js";
import { go, isBehind } from "./navigation.js";
import { stepRanking } from "./results.js";
import { session } from "./session.js";

// A frame's only label needs no choosing.
async function chosenLabels(state) {
  const chosen = focusOf(state).filter((key) => /^\d+$/.test(key));
  return chosen.length || (await api("frame", frameOf(state))).objects.length !== 1 ? chosen : [0];
}

function actionOf({ key, shiftKey, target }) {
  const stride = shiftKey ? 10 : 1;
  const layer = layerOfKey(key);
  if (layer) return (layer !== "estimates" || session.results) && (() => toggleLayer(layer));
  if (/^[1-9]$/.test(key)) return target !== $("image") && (() => toggleFocus(String(key - 1)));
  return {
    ArrowLeft: () => stepBy(-stride),
    ArrowRight: () => stepBy(stride),
    ArrowUp: () => stepScenes(-1),
    ArrowDown: () => stepScenes(1),
    Escape: () => go({ focus: null }, "look"),
    g: toggleGrid,
    f: () => toggleMarks(() => [null]),
    x: () => toggleMarks(chosenLabels),
    n: session.results && (() => stepRanking(1)),
    p: session.results && (() => stepRanking(-1)),
  }[key];
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || pageOf(readState()) !== "frames") return;
  if (event.target === $("image") && ["Enter", "Escape"].includes(event.key)) {
    if (event.key === "Escape") $("image").value = $("image").defaultValue;
    return $("image").blur();
  }
  if (isTyping() && ["ArrowLeft", "ArrowRight"].includes(event.key)) return;
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  if (event.target.matches("select, #image")) event.target.blur();
  if (!(event.repeat && isBehind())) action(); // a held key never builds a queue
}
