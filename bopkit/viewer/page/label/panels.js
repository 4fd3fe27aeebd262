// The panels beside the picture: the sequences, the objects, the instances and the command to go on with.
import { command } from "../commands.js";
import { $, counted, dim, element, note, number, refill } from "../common.js";
import { meshUrl } from "../picker.js";
import { chooseObject, chooseSequence, select, STEPS } from "./actions.js";
import { button, buttonOf, kbd } from "./controls.js";
import { fitText } from "./guide.js";
import { session } from "./session.js";
import { VERDICTS } from "./strip.js";

const THUMBNAIL_PX = 160;
const NUDGES = ["left", "right", "up", "down", "nearer", "farther"];
const SHIFTS = ["Left", "Right", "Up", "Down", "Nearer", "Farther"];
const TURNS = ["Turn left", "Turn right", "Tip up", "Tip down", "Roll left", "Roll right"];

let revealed = null; // the instance that the list was last scrolled to

function showObjects({ sequence, object: chosen }) {
  const { objects } = session.capture;
  // The pictures are made once, since the server lets no browser keep them.
  if ($("objects").dataset.capture !== session.capture.id) {
    $("objects").dataset.capture = session.capture.id;
    $("objects").replaceChildren(...objects.map(({ id, name }, index) => element("button", { title: name, onclick: () => chooseObject(id) },
      element("img", { src: meshUrl(id, THUMBNAIL_PX), alt: "", loading: "lazy" }), element("span", {}, name), index < 9 ? kbd(index + 1) : "")));
  }
  objects.forEach((object, index) => {
    const count = sequence.instances.filter((each) => each.object === object.id).length;
    const node = $("objects").children[index];
    node.ariaPressed = object === chosen;
    node.dataset.placed = count > 1 ? `✓ ${count}` : count ? "✓" : "";
  });
}

function showInstances(view, rows) {
  refill($("instances"), rows.length ? rows.map(({ name, colour, instance }) => {
    const verdict = VERDICTS[instance.fits[view.index]];
    const fit = fitText(view.labels[instance.id] ?? {});
    return element("button", { value: instance.id, name: `instance${instance.id}`, ariaPressed: instance === view.instance, style: { borderLeftColor: colour } },
      element("span", {}, name), element("span", { className: verdict }, verdict), dim(instance.is_pending ? "…" : instance.moves ? "moves" : "rests"), dim(fit));
  }) : [note("Nothing is placed yet.")]);
  if (view.instance?.id !== revealed) $("instances").querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
  revealed = view.instance?.id;
}

function showSelected({ state, instance, sequence }, rows) {
  $("selected").hidden = !instance;
  if (!instance) return;
  $("selected-name").textContent = rows.find((row) => row.instance === instance).name;
  buttonOf("moving").ariaPressed = instance.moves;
  buttonOf("turning").ariaPressed = Boolean(state.turning);
  buttonOf("snap").disabled = !sequence.has_depth;
  refill($("nudges"), NUDGES.map((name, index) => button(name, (state.turning ? TURNS : SHIFTS)[index])));
  const size = ({ mm, degrees }) => (state.turning ? `${degrees}°` : `${mm} mm`);
  refill($("steps"), [`By ${size(STEPS.fine)}, or ${size(STEPS.coarse)} with `, kbd("Shift")]);
}

function showFinish({ sequence }) {
  const { sequences, command: text } = session.capture;
  const bare = sequences.filter(({ is_labelled }) => !is_labelled).length;
  if (bare === sequences.length) return refill($("finish"), [note("Place an object, and the command that makes the dataset appears here.")]);
  refill($("finish"), [
    note(sequence.is_pending ? "Wait until all is saved." : `Labelled here: ${number(sequence.kept)} of ${counted(sequence.frames.length, "frame")}.`),
    bare ? element("p", { className: "warning" }, `Nothing is placed yet in ${counted(bare, "sequence")}.`) : "",
    note("This command makes the dataset:"),
    command(text),
  ]);
}

export function showPanels(view, rows) {
  refill($("sequences"), session.capture.sequences.map(({ name, is_labelled }) =>
    element("option", { value: name, defaultSelected: name === view.at.sequence }, is_labelled ? `${name} ✓` : name)));
  showObjects(view);
  showSelected(view, rows);
  showFinish(view);
  showInstances(view, rows);
}

$("sequences").onchange = ({ target }) => {
  chooseSequence(target.value);
  target.blur();
};
$("instances").onclick = ({ target }) => target.closest("button") && select(target.closest("button").value);
