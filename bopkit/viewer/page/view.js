// Starts the viewer, and shows the page that the state names.
import { link, pageOf } from "./address.js";
import { NoAnswer, query } from "./api.js";
import { $, number } from "./common.js";
import { showFilters, showSummary } from "./filters.js";
import { showFindings, showProgress } from "./findings.js";
import { settleFrame, showFrame } from "./frames.js";
import { onKey } from "./keys.js";
import { showMarks } from "./marks.js";
import { refresh, start } from "./navigation.js";
import { showOverview } from "./overview.js";
import { worstPlace } from "./results.js";
import { scopeOf } from "./scope.js";
import { catchUp, poll, session } from "./session.js";

const PAGES = { overview: showOverview, frames: showFrame, marks: showMarks };

async function settle(asked, before) {
  await catchUp();
  const state = Object.keys(asked).length ? asked : Object.fromEntries(query(worstPlace()));
  state.layers ??= session.results ? "outlines,estimates" : "outlines,axes";
  const page = Object.hasOwn(PAGES, pageOf(state)) ? pageOf(state) : "overview";
  const scope = await scopeOf(session.dataset, state);
  return { page, ...(page === "frames" ? await settleFrame(scope, before) : scope) };
}

async function show(view) {
  const { dataset, state, page } = view;
  session.needsRefresh = !view.counts.done;
  $("name").textContent = dataset.name;
  document.title = `${dataset.name} · bopkit view`;
  document.body.dataset.page = page;
  for (const name in PAGES) Object.assign($(`to-${name}`), { href: link({ ...state, page: name }), ariaCurrent: name === page });
  $("mark-count").textContent = session.status.marks[0] ? number(session.status.marks[0]) : "";
  showSummary(view);
  showFilters(view);
  showFindings();
  await PAGES[page](view);
  $("failure").hidden = true;
}

function fail(error) {
  Object.assign($("failure"), { textContent: error.message, hidden: false });
  session.needsRefresh = !session.dataset || session.dataset.version !== session.status.version || error instanceof NoAnswer;
}

addEventListener("keydown", onKey);
addEventListener("resize", refresh);
start({ settle, show, fail });
poll(showProgress);
