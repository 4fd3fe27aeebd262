// Everything that a key, a button or a click does. Each is queued, so quick keys act in order on what came before.
import { api } from "../api.js";
import { clamp } from "../common.js";
import { change } from "../navigation.js";
import { choiceOf, listOf, NOT_PLACING, searchOf, withClick, withHalfPair, withoutLastPair } from "./placing.js";
import { placeOf, save, session } from "./session.js";

export const STEPS = { fine: { mm: 1, degrees: 1 }, coarse: { mm: 10, degrees: 10 } };

// `act` takes the place that the state names, and gives what changes in the state.
const queued = (act, kind = "look") => (...values) =>
  change(async (state) => ({ ...state, ...await act(await placeOf(state), ...values) }), kind);

const toFrame = ({ frames }, index) => ({ ...NOT_PLACING, frame: frames[clamp(index, 0, frames.length - 1)] });
const toSequence = (sequence) => ({ ...NOT_PLACING, sequence, frame: null, instance: null, object: null, from: null });

export const stepFrames = queued(({ sequence, index }, steps) => toFrame(sequence, index + steps), "step");
export const chooseSequence = queued((_, name) => toSequence(name), "jump");
export const toggle = queued(({ state }, name) => ({ [name]: state[name] ? null : 1 }));
export const togglePairs = queued(({ state }) => ({ ...NOT_PLACING, pairs: state.pairs ? null : 1 }));

export const stepSequences = queued(({ at }, steps) => {
  const names = session.capture.sequences.map(({ name }) => name);
  return names.length > 1 && toSequence(names.at((names.indexOf(at.sequence) + steps) % names.length));
}, "step");

export const seek = queued(({ state, sequence }, index, extendsRange) =>
  ({ ...toFrame(sequence, index), from: extendsRange ? state.from ?? state.frame : state.from }), "step");

// The rest of a run of bad frames is passed over, since one click mends a run.
export const toNextNeedy = queued(({ sequence, index, object, instance: selected }) => {
  const starts = sequence.instances.flatMap((instance) =>
    [...instance.fits.matchAll(/[ld][ldhx]*/g)].map((run) => ({ instance, start: run.index })));
  const isAhead = ({ start, instance }) => start > index || (start === index && !object && instance !== selected);
  const ahead = (run) => run.start + (isAhead(run) ? 0 : sequence.frames.length);
  const [next] = starts.sort((a, b) => ahead(a) - ahead(b));
  if (!next) throw new Error("No frame of this sequence needs a click.");
  return { ...toFrame(sequence, next.start), instance: next.instance.id, object: next.instance.object, from: null };
}, "step");

export const chooseObject = queued((_, object) => ({ ...NOT_PLACING, object, instance: null }));
export const select = queued((_, instance) => ({ ...NOT_PLACING, object: null, instance }));

export const cancel = queued(({ state }) => {
  if (state.from) return { from: null };
  return state.object ? { ...NOT_PLACING, object: null } : { instance: null };
});

export const clickPicture = queued(async (place, pixel) => {
  if (place.object) return withClick(place, pixel);
  const instance = await api("instance-at", { ...place.at, pixel });
  if (instance == null && !place.instance) throw new Error("Choose an object on the left first, and then click on it.");
  return { instance };
});

export const clickMesh = queued(async ({ state }, picking) => {
  const point = await picking;
  return point && withHalfPair(state, "points", point);
});

export const stepProposals = queued(async (place, steps) => {
  const found = await searchOf(place)?.over;
  const count = found?.proposals.length;
  return count && { choice: (choiceOf(place.state, found) + steps + count) % count + 1 };
});

export const accept = queued(async (place) => {
  const found = await searchOf(place)?.over;
  if (!found?.proposals.length) return null;
  const { pose } = found.proposals[choiceOf(place.state, found)];
  const placed = { ...place.at, object: place.object.id, instance: place.instance?.id, click: listOf(place.state.click)[0], pose };
  return { ...NOT_PLACING, object: null, ...await save("accept", placed) };
});

const onInstance = (act) => queued((place, ...values) => {
  if (!place.instance) throw new Error("Select a label first, by clicking on it in the picture.");
  return act(place, { ...place.at, instance: place.instance.id }, ...values);
});

export const placeAgain = onInstance(({ instance }) => ({ ...NOT_PLACING, object: instance.object }));
export const flip = onInstance(async (_, which) => ({ mesh: 1, ...await save("flip", which) })); // an outline may not show a flip
export const snap = onInstance((_, which) => save("snap", which));
export const toggleMoving = onInstance(({ instance }, which) => save("moves", { ...which, moves: !instance.moves }));
export const remove = onInstance((_, which) => save("remove", which).then(() => ({ ...NOT_PLACING, instance: null, object: null })));

// `direction` is in the camera's axes. A turn takes the near side of the object that way, or else rolls it.
export const nudge = onInstance(({ state }, which, [x, y, z], isCoarse) => {
  const { mm, degrees } = isCoarse ? STEPS.coarse : STEPS.fine;
  const step = state.turning ? { turn_deg: [y, -x, z].map((part) => part * degrees) } : { shift_mm: [x, y, z].map((part) => part * mm) };
  return save("nudge", { ...which, ...step });
});

// Gives the frames that `x` acts on, and whether they are all dropped.
export function rangeOf({ state, sequence, index }) {
  const from = state.from ? sequence.frames.indexOf(state.from) : index;
  const [first, last] = [Math.min(from, index), Math.max(from, index)];
  return { first, last, isDropped: /^x+$/.test(sequence.dropped.slice(first, last + 1)) };
}

export const beginRange = queued(({ state }) => ({ from: state.from ? null : state.frame }));

export const toggleDropped = queued(async (place) => {
  const { first, last, isDropped } = rangeOf(place);
  await save("drop", { sequence: place.at.sequence, first, last, dropped: !isDropped });
  return { from: null };
});

export const undo = queued(async ({ state, at }) => {
  if (state.points || state.pixels) return withoutLastPair(state);
  await save("undo", { sequence: at.sequence });
  return NOT_PLACING;
});
