// What the server knows about the capture, kept up to date, and sending it changes.
import { api, forget, post, remembered } from "../api.js";
import { refresh } from "../navigation.js";

const POLL_MS = 1000;
const WORKING_POLL_MS = 250;

export const session = { capture: null, status: null, isSaving: false, isCutOff: false, onStatus: null };

async function catchUp() {
  session.status ??= await api("status");
  const { version } = session.status;
  if (version === session.capture?.version) return;
  session.capture = { ...await api("capture"), version };
  forget();
}

// Gives the sequence, frame, object and instance that a state names. What it names wrongly counts as not named.
export async function placeOf(state) {
  await catchUp();
  const { sequences, objects } = session.capture;
  const { name } = sequences.find((each) => each.name === state.sequence) ?? sequences[0];
  const sequence = await remembered("sequence", { sequence: name });
  const index = Math.max(sequence.frames.indexOf(state.frame), 0);
  const instance = sequence.instances.find(({ id }) => String(id) === state.instance);
  const object = objects.find(({ id }) => String(id) === state.object);
  return { state, sequence, index, instance, object, at: { sequence: name, frame: index } };
}

// The change is on the disk when this returns.
export async function save(type, values) {
  session.isSaving = true;
  session.onStatus();
  try {
    const { status, ...result } = await post("change", { capture: session.capture.id, edit: { type, ...values } });
    session.status = status;
    wake();
    return result;
  } finally {
    session.isSaving = false;
    session.onStatus();
  }
}

let timer = null;

function wake() {
  clearTimeout(timer);
  timer = setTimeout(poll, session.status?.work ? WORKING_POLL_MS : POLL_MS);
}

export async function poll() {
  const known = session.status;
  const status = !document.hidden && await api("status").catch(() => null);
  if (!document.hidden && session.status === known) { // and not that of a change made meanwhile
    if (status && (session.isCutOff || status.version !== session.capture?.version)) refresh();
    session.isCutOff = !status;
    session.status = status || known;
    session.onStatus();
  }
  wake();
}
