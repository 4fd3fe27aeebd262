// The line above the picture, which says what to do next.
import { $, counted, element, number, refill } from "../common.js";
import { rangeOf } from "./actions.js";
import { buttonOf, keyOf } from "./controls.js";
import { isMeasurable, LEAST_PAIRS, listOf, usesPairs } from "./placing.js";
import { instanceName } from "./stage.js";

const bold = (text) => element("b", {}, text);
const warning = (text) => element("span", { className: "warning" }, text);

export function fitText({ residual_mm, error_px }) {
  if (error_px != null) return `${error_px.toFixed(1)} px off`;
  return residual_mm == null ? "" : `${residual_mm.toFixed(1)} mm from the depth`;
}

function pairAdvice({ state, found, proposal }, name) {
  const [points, pixels] = [listOf(state.points).length, listOf(state.pixels).length];
  if (points !== pixels) return [`Now click point ${Math.max(points, pixels)} `, bold(points > pixels ? "in the picture" : "on the mesh"), "."];
  if (found?.refusal) return [warning(found.refusal), " ", keyOf("undo"), " takes a pair back."];
  if (proposal) return [`${counted(points, "pair")}, ${fitText(proposal)}. `, found.outliers.length ? warning("The red ones are left out. ") : "", "Accept, or add more."];
  return [`Pair ${points + 1} of at least ${LEAST_PAIRS}: click a corner or a mark on the mesh of `, name, ". Drag to turn it."];
}

function placingAdvice(view) {
  const { search, found, proposal, instance, sequence, object } = view;
  const name = bold(instance ? instanceName(sequence, instance) : object.name);
  if (search && !found) return [element("progress", {}), "Looking for ", name, "…"];
  if (usesPairs(view)) return pairAdvice(view, name);
  if (!search) return ["Click on ", name, " in the picture", instance ? ", to place it again." : "."];
  if (!proposal) return [warning(found.refusal ?? "Nothing fits there. Click nearer to the object's middle, or in another frame.")];
  const rank = `, proposal ${found.proposals.indexOf(proposal) + 1} of ${found.proposals.length}: `;
  return [name, rank, proposal.is_good ? fitText(proposal) : warning("it fits the depth poorly")];
}

function advice(view) {
  const { state, sequence, object } = view;
  if (state.from) {
    const { first, last, isDropped } = rangeOf(view);
    return [`${counted(last - first + 1, "frame")} chosen. Step to the other end, and `, keyOf("drop"), isDropped ? " restores them." : " drops them."];
  }
  if (object) return placingAdvice(view);
  if (!sequence.instances.length) return ["Choose an object on the left, and then click on it in the picture."];
  if (sequence.needy && !sequence.is_pending) {
    return [warning(`${number(sequence.needy)} of ${counted(sequence.frames.length, "frame")} would be left out.`), " ", keyOf("needy"), " goes to the next one to click."];
  }
  if (sequence.is_pending) return ["The labels are being carried through the sequence. You can go on meanwhile."];
  return ["Choose the next object, or click on a label to correct it. If all are placed, copy the command on the right."];
}

export function showGuide(view) {
  const { state, object, found, proposal } = view;
  refill($("advice"), advice(view));
  buttonOf("proposal").hidden = !(found?.proposals.length > 1);
  buttonOf("accept").hidden = !proposal;
  buttonOf("pairs").hidden = !(object && isMeasurable(view)) || Boolean(proposal);
  buttonOf("pairs").ariaPressed = Boolean(state.pairs);
  buttonOf("cancel").hidden = !(object || state.from);
}
