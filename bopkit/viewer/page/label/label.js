// Starts the page of `bopkit label`, and shows what the state names.
import { api, NoAnswer } from "../api.js";
import { withCommands } from "../commands.js";
import { $, counted, element, number, refill } from "../common.js";
import { isBehind, refresh, start } from "../navigation.js";
import { rangeOf } from "./actions.js";
import { buttonOf, startControls } from "./controls.js";
import { showGuide } from "./guide.js";
import { showPanels } from "./panels.js";
import { choiceOf, searchOf } from "./placing.js";
import { placeOf, poll, session } from "./session.js";
import { colourOf, instanceName, showStage } from "./stage.js";
import { showStrip, startStrip } from "./strip.js";

// Makes the state say what is shown. A sequence that is opened with nothing in it begins with the first object.
async function settle(asked) {
  const { sequence, index, instance, object, at } = await placeOf(asked);
  const first = !asked.frame && !sequence.instances.length ? session.capture.objects[0] : null;
  const state = {
    ...asked, sequence: at.sequence, frame: sequence.frames[index], from: sequence.frames.includes(asked.from) ? asked.from : null,
    instance: instance && String(instance.id), object: (object ?? first)?.id.toString(),
  };
  return placeOf(state);
}

async function show(place) {
  const search = searchOf(place);
  const found = search?.found;
  const { labels, problems } = await api("frame", place.at);
  const proposal = found?.proposals[choiceOf(place.state, found)];
  const view = { ...place, search, found, proposal, labels };
  const rows = place.sequence.instances.map((instance) =>
    ({ instance, name: instanceName(place.sequence, instance), colour: colourOf(instance.object) }));
  document.body.dataset.page = "label";
  showBars(view);
  showGuide(view);
  showPanels(view, rows);
  showStrip(view, rows);
  refill($("problems"), [...new Set([...problems, ...place.sequence.problems])].map((text) => element("p", {}, ...withCommands(text))));
  showStatus();
  $("frame").classList.toggle("blank", problems.length > 0);
  if (!problems.length) await showStage(view);
}

function showBars(view) {
  const { state, sequence, index } = view;
  const { name, sequences, objects } = session.capture;
  $("name").textContent = name;
  document.title = `${name} · bopkit label`;
  $("summary").textContent = `${counted(sequences.length, "sequence")} · ${counted(objects.length, "object")}`;
  $("title").textContent = `${state.sequence} / frame ${state.frame}`;
  $("setting").textContent = sequence.dropped[index] === "x" ? "dropped" : "";
  $("position").textContent = `${number(index + 1)} of ${number(sequence.frames.length)}`;
  buttonOf("overlay").ariaPressed = !state.bare;
  buttonOf("mesh").ariaPressed = Boolean(state.mesh);
  buttonOf("axes").ariaPressed = Boolean(state.axes);
  Object.assign(buttonOf("depth"), { ariaPressed: Boolean(state.depth), hidden: !sequence.has_depth });
  const { first, last, isDropped } = rangeOf(view);
  buttonOf("drop").firstChild.textContent = `${isDropped ? "Restore" : "Drop"} ${last > first ? counted(last - first + 1, "frame") : "frame"}`;
}

function showStatus() {
  const { status, isSaving, isCutOff } = session;
  const work = !isCutOff && status?.work;
  $("work").hidden = !work;
  if (work) {
    $("stage-name").textContent = work.stage;
    if (work.total) Object.assign($("progress"), { max: work.total, value: work.done });
    else $("progress").removeAttribute("value");
  }
  const [className, text] = isCutOff ? ["error", new NoAnswer().message]
    : isSaving ? ["dim", "Saving…"]
    : work ? ["dim", "Your changes are saved"] : ["valid", "✓ All saved"];
  Object.assign($("saved"), { className, textContent: text });
}

// A message stays until the user does something else, however often the page is drawn meanwhile.
function fail(error) {
  session.isCutOff ||= error instanceof NoAnswer;
  const text = error instanceof NoAnswer ? "That was not done, because bopkit does not answer. Start it again." : error.message;
  Object.assign($("failure"), { textContent: text[0].toUpperCase() + text.slice(1), hidden: false });
  showStatus();
}

for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => ($("failure").hidden = true), { capture: true });
addEventListener("resize", refresh);
addEventListener("beforeunload", (event) => (session.isSaving || isBehind()) && event.preventDefault());
session.onStatus = showStatus;
startControls();
startStrip();
start({ settle, show, fail });
poll();
