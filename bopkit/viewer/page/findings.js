// The check: its buttons, its progress and its findings.
import { link } from "./address.js";
import { command, withCommands } from "./commands.js";
import { $, counted, dim, element, note, number } from "./common.js";
import { change } from "./navigation.js";
import { act, session } from "./session.js";

let shown = null; // the report on the screen, whose open sections stay open

function frameLink({ split, scene_id, sensor, im_id, instances }, layers) {
  const href = link({ split, camera: sensor, scene: scene_id, image: im_id, layers, focus: instances.join() || null });
  const title = `${split}, scene ${scene_id}, image ${im_id}${sensor && `, camera ${sensor}`}`;
  return element("a", { href, title }, `${split}/${scene_id}/${im_id}`);
}

function hintPanel({ hint, command: words }) {
  const advice = element("p", {}, ...withCommands(hint.slice(0, hint.length - words.length)));
  return element("div", { className: "hint" }, advice, words ? command(words) : "");
}

function groupPanel(group, index) {
  const rows = group.findings.flatMap((found, place) => [
    element("p", {}, element("code", {}, found.place), element("br"), found.message),
    element("p", { className: "frames" }, ...found.frames.map((frame) => frameLink(frame, group.layers))),
    found.hint === group.findings[place + 1]?.hint ? "" : hintPanel(found),
  ]);
  const badge = element("span", { className: `badge ${group.severity}` }, group.severity);
  const rest = group.unlisted ? note(`And ${counted(group.unlisted, "more finding")}.`) : "";
  const summary = element("summary", {}, badge, ` ${group.code} `, dim(number(group.count)));
  return element("details", { open: index === 0 }, summary, ...rows, rest);
}

function markFaults() {
  change(async (state) => {
    await act("mark-faults");
    return { ...state, page: "marks" };
  });
}

function reportPanels(report) {
  const isOutdated = report.state === "outdated";
  const verdict = isOutdated
    ? element("p", { className: "warning" }, "Files have changed since this check. Run it again.")
    : element("p", { className: report.ok ? "valid" : "error" }, report.verdict);
  const scope = [["Checked", report.checked], ["Not checked", report.not_checked]]
    .filter(([, lines]) => lines.length)
    .map(([title, lines]) => note(`${title}: ${lines.join("; ")}.`));
  const marking = `Mark ${counted(report.at_fault, "label")} at fault${report.full ? "" : " in the sample"}`;
  return [
    verdict,
    report.at_fault ? element("button", { id: "mark-faults", onclick: markFaults }, marking) : "",
    element("div", { className: isOutdated ? "outdated" : "" },
      ...report.groups.map(groupPanel),
      element("details", {}, element("summary", { className: "dim" }, "What was checked"), ...scope)),
  ];
}

export function showProgress({ check }) {
  const isRunning = check.state === "running";
  $("checks").hidden = isRunning;
  $("checking").hidden = !isRunning;
  const [stage, done, total] = check.progress ?? ["Starting"];
  $("stage-name").textContent = stage[0].toUpperCase() + stage.slice(1) + (total ? `: ${number(done)} of ${number(total)}` : "…");
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

export function showFindings() {
  const { report, status } = session;
  showProgress(status);
  if (report === shown) return;
  shown = report;
  if (report.groups) $("findings").replaceChildren(...reportPanels(report));
  else if (report.state === "failed") $("findings").replaceChildren(element("p", { className: "error" }, report.message));
  else $("findings").replaceChildren(report.state === "idle" ? note("A check measures how well each label fits its image.") : "");
}

const run = (action, values) => () => change((state) => act(action, values).then(() => state), "look");
$("validate").onclick = run("findings");
$("validate-full").onclick = run("findings", { full: 1 });
$("stop").onclick = run("stop");
