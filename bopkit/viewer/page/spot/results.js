// The figures so far. Asking for them also writes them into label_accuracy.json.
import { post } from "../api.js";
import { $, counted, dim, element, note, number, refill, tableRow } from "../common.js";
import { check, objectOf } from "./check.js";

const fixed = (value, unit = "") => `${value.toFixed(2)}${unit}`;
const table = (header, rows) => element("table", {}, tableRow("th", header), ...rows);

function errors({ overall, objects, splits, conditions }) {
  const parts = [
    ["all", overall],
    ...Object.entries(objects).map(([id, part]) => [objectOf(id)?.name ?? `object ${id}`, part]),
    ...Object.entries(splits).map(([name, part]) => [`split ${name}`, part]),
    ...conditions.map((part) => [`${part.name} = ${part.value}`, part]),
  ];
  return table(["", "frames", "clicks", "mean", "median", "mean, of the diagonal"], parts.map(([name, part]) =>
    tableRow("td", [name, number(part.frames), number(part.clicks), fixed(part.mean_px, " px"), fixed(part.median_px, " px"), fixed(part.mean_percent, "%")])));
}

function offsetRow(name, fit) {
  if (fit.unknown_because) {
    const row = tableRow("td", [name, number(fit.frames), dim(`unknown: ${fit.unknown_because}`)]);
    row.lastChild.colSpan = 4;
    return row;
  }
  const offset = `${fixed(fit.offset_ms)} ± ${fixed(fit.uncertainty_ms, " ms")}`;
  return tableRow("td", [name, number(fit.frames), offset, fixed(fit.mean_px_before, " px"), fixed(fit.mean_px_after, " px"), fit.time_offset_ms?.toFixed(2) ?? ""]);
}

const offsets = ({ overall, scenes }) => [
  element("h2", {}, "Time offset"),
  note("How much later the labels should be taken, with its 95% interval. For an ego capture, put the last column into sequences.csv and convert again."),
  table(["", "frames", "offset", "error before", "error after", "time_offset_ms"],
    [offsetRow("all scenes", overall), ...scenes.map((fit) => offsetRow(check.scenes[`${fit.split}/${fit.scene_id}`] ?? `${fit.split}/${fit.scene_id}`, fit))]),
];

export async function showResults() {
  refill($("results"), [note("Measuring…")]);
  const { figures, warnings } = await post("report", {});
  const notes = warnings.map((text) => element("p", { className: "warning" }, text));
  if (!figures) return refill($("results"), [note("There are no clicks to measure yet."), ...notes]);
  const { mean_px, clicks, frames } = figures.overall;
  refill($("results"), [
    element("p", { id: "headline" }, `The labels are ${fixed(mean_px, " px")} from your clicks on average.`),
    note(`That is over ${counted(clicks, "click")} in ${counted(frames, "frame")}, with ${number(figures.skipped)} skipped. The figures are in label_accuracy.json.`),
    ...notes,
    element("h2", {}, "Reprojection error"),
    errors(figures),
    ...(figures.time_offset ? offsets(figures.time_offset) : []),
  ]);
}
