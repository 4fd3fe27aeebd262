// What the server knows, kept up to date: the dataset, the results, the check and the marks.
import { api, forget } from "./api.js";
import { refresh } from "./navigation.js";

const POLL_MS = 1000;

export const session = { dataset: null, results: null, status: null, report: null, needsRefresh: false };

const checkOf = ({ check }) => `${check.run} ${check.state}`;

// Fetches whatever the latest status shows to be outdated.
export async function catchUp() {
  session.status ??= await api("status");
  if (session.status.version !== session.dataset?.version) {
    const dataset = await api("dataset");
    session.results = await api("results");
    session.status = await api("status");
    session.dataset = dataset;
    forget();
  }
  if (!session.report || checkOf(session.status) !== checkOf({ check: session.report })) session.report = await api("findings");
}

export async function act(action, values) {
  session.status = await api(action, values, "POST");
}

export async function poll(onStatus) {
  if (!document.hidden && session.status) {
    const known = session.status;
    const status = await api("status").catch(() => null);
    const essence = (each) => `${each.version} ${checkOf(each)} ${each.marks}`;
    if (status && session.status === known) onStatus(session.status = status);
    if (!status || essence(status) !== essence(known) || session.needsRefresh) refresh();
  }
  setTimeout(poll, POLL_MS, onStatus);
}
