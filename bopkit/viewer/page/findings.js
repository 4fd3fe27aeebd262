import { $, api, counted, element, link } from "./common.js";

function frameLink({ split, scene_id, sensor, im_id }, layers) {
  const href = link({ split, camera: sensor, scene: scene_id, image: im_id, layers });
  return element("a", { href, title: `${split}, scene ${scene_id}` }, `image ${im_id}`);
}

function groupPanel(group, index) {
  const rows = group.findings.flatMap((found, place) => [
    found.hint === group.findings[place - 1]?.hint ? "" : element("p", { className: "hint" }, found.hint),
    element("p", {}, element("code", {}, found.place), element("br"), found.message),
    element("p", {}, ...found.frames.flatMap((frame) => [frameLink(frame, group.layers), " "])),
  ]);
  const badge = element("span", { className: `badge ${group.severity}` }, group.severity);
  const count = element("span", { className: "dim" }, group.count.toLocaleString("en"));
  const rest = group.unlisted ? element("p", { className: "dim" }, `And ${counted(group.unlisted, "more finding")}.`) : "";
  return element("details", { open: index === 0 }, element("summary", {}, badge, ` ${group.code} `, count), ...rows, rest);
}

function reportPanels(report) {
  const verdict = report.ok ? (report.groups.length ? "Valid." : "Valid: no findings.") : "Not valid.";
  const scope = [["Checked", report.checked], ["Not checked", report.not_checked]]
    .filter(([, lines]) => lines.length)
    .map(([title, lines]) => element("p", { className: "dim" }, `${title}: ${lines.join("; ")}.`));
  return [
    element("p", { className: report.ok ? "valid" : "error" }, verdict),
    ...report.groups.map(groupPanel),
    element("details", {}, element("summary", { className: "dim" }, "What was checked"), ...scope),
  ];
}

export async function showFindings(method = "GET") {
  const status = await api("findings", {}, { method }).catch(({ message }) => ({ state: "failed", message }));
  $("validate").disabled = status.state === "running";
  $("validate").textContent = { idle: "Validate", running: "Validating…" }[status.state] ?? "Validate again";
  if (status.state === "running") setTimeout(showFindings, 500);
  if (status.state === "done") $("findings").replaceChildren(...reportPanels(status));
  if (status.state === "failed") $("findings").replaceChildren(element("p", { className: "error" }, status.message));
}
