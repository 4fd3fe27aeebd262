// A frame's labels and estimates, as tables and as boxes over the picture. `focus` lists the chosen ones, as 0,2 or e1.
import { $, dim, element, length, objectName, percent, refill, svg, tableRow } from "./common.js";
import { toggleMarks } from "./marks.js";
import { change } from "./navigation.js";
import { yesOrNo } from "./scope.js";

export const errorText = (mssd) => (mssd == null ? "no truth" : mssd.toFixed(3));
export const focusOf = (state) => state.focus?.split(",") ?? [];

export const toggleFocus = (key) => change((state) => ({ ...state, focus: state.focus === key ? null : key }), "look");

function labelsOf({ dataset }, frame) {
  return (frame?.objects ?? []).map((label, index) => {
    const misfit = frame.misfits.find(({ instance }) => instance === index);
    const isMarked = frame.marked.includes(index);
    const remarks = [label.is_missed && "missed", misfit?.at_fault && "at fault", isMarked && "marked"];
    const name = objectName(dataset, label.id);
    return { ...label, key: String(index), name, misfit, isMarked, caption: [name, ...remarks.filter(Boolean)].join(" · ") };
  });
}

const estimatesOf = ({ dataset }, frame) => (frame?.estimates ?? []).map((estimate, index) => {
  const name = objectName(dataset, estimate.id);
  const caption = `${name} · ${estimate.mssd == null ? "" : "MSSD "}${errorText(estimate.mssd)}`;
  return { ...estimate, key: `e${index}`, name, caption };
});

function row({ state }, { key, name, colour, isMarked }, cells) {
  const swatch = element("span", { className: "swatch", style: { background: `rgb(${colour})` } });
  const classes = [focusOf(state).includes(key) && "focus", isMarked && "marked"];
  const node = tableRow("td", [[swatch, name], ...cells], { className: classes.filter(Boolean).join(" ") });
  node.dataset.key = key;
  return node;
}

export function showLabels(view, frame) {
  const labels = labelsOf(view, frame);
  const hasMisfits = labels.some(({ misfit }) => misfit);
  const rows = labels.map((label) => {
    const misfit = element("span", { className: label.misfit?.at_fault ? "error" : "" }, label.misfit?.value?.toFixed(2) ?? "–");
    const title = `${label.isMarked ? "Keep" : "Drop"} this label`;
    const mark = element("button", { className: "mark", name: `mark${label.key}`, title, ariaLabel: title, ariaPressed: label.isMarked }, "×");
    const visible = label.is_missed ? element("span", { className: "warning" }, "missed") : percent(label.visib_fract);
    return row(view, label, [length(label.distance_mm), visible, ...(hasMisfits ? [misfit] : []), mark]);
  });
  const headings = ["", "distance", "visible", ...(hasMisfits ? ["misfit"] : []), ""];
  refill($("objects"), [tableRow("th", rows.length ? headings : [view.isPrivate ? "This split's poses are private" : "No poses"]), ...rows]);
  const estimates = estimatesOf(view, frame).map((each) => row(view, each, [each.score.toFixed(2), errorText(each.mssd)]));
  refill($("estimates"), estimates.length ? [tableRow("th", ["estimates", "score", "MSSD"]), ...estimates] : []);
  const facts = [["size", frame?.size?.join(" × ")], ["lens", frame?.lens], ["sequence", view.scene?.sequence]];
  refill($("facts"), [...facts, ...Object.entries(view.scene?.conditions ?? {})]
    .filter(([, value]) => value != null)
    .map(([name, value]) => element("p", { className: "fact" }, dim(name), yesOrNo(String(value)))));
}

// The overlay has the picture's coordinates. `zoom` is the number of screen pixels to each of its own.
export function showOverlay(view, frame, zoom) {
  const [width, height] = frame.size;
  const pixel = 1 / zoom;
  const focus = focusOf(view.state);
  const shown = [...labelsOf(view, frame), ...estimatesOf(view, frame)]
    .filter(({ key, isMarked, misfit }) => focus.includes(key) || isMarked || misfit?.at_fault);
  $("overlay").setAttribute("viewBox", `0 0 ${width} ${height}`);
  $("overlay").replaceChildren(...shown.map(({ key, extent, caption, isMarked, misfit }, place) => {
    const [left, top, right, bottom] = extent ?? [0, 0, 0, 0];
    const box = { x: left - 6 * pixel, y: top - 6 * pixel, width: right - left + 12 * pixel, height: bottom - top + 12 * pixel };
    const isOnRight = left > width / 2;
    const text = {
      x: isOnRight ? Math.min(box.x + box.width, width - 4 * pixel) : Math.max(box.x, 4 * pixel),
      y: !extent ? (20 + 18 * place) * pixel : top > 28 * pixel ? box.y - 6 * pixel : Math.min(bottom + 22 * pixel, height - 6 * pixel),
      "font-size": 13 * pixel, "stroke-width": 4 * pixel, "text-anchor": isOnRight ? "end" : "start",
    };
    const classes = [focus.includes(key) && "focus", isMarked && "marked", misfit?.at_fault && "fault"];
    return svg("g", { class: classes.filter(Boolean).join(" ") },
      extent ? svg("rect", { ...box, rx: 4 * pixel }) : "", svg("text", text, extent ? caption : `${caption} · out of view`));
  }));
}

$("objects").onclick = $("estimates").onclick = ({ target }) => {
  const key = target.closest("tr")?.dataset.key;
  if (key && target.matches("button")) toggleMarks(() => [key]);
  else if (key) toggleFocus(key);
};
