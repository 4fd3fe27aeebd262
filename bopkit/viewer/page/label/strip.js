// The strip under the picture: a row for each instance, with its fit in every frame. It also steps through the frames.
import { $, clamp, dim, element, refill, svg } from "../common.js";
import { isBehind } from "../navigation.js";
import { rangeOf, seek, select } from "./actions.js";

// The server gives a letter for each frame. Later ones are drawn over earlier ones where frames share a pixel.
export const VERDICTS = { w: "waiting", g: "good", u: "unmeasured", h: "hidden", x: "dropped", d: "doubtful", l: "lost" };
const ROW_PX = 14;
const BAR_PX = { waiting: 1, good: 8, unmeasured: 6, hidden: 3, dropped: ROW_PX, doubtful: ROW_PX, lost: ROW_PX };
const LEAST_WIDTH_PX = 3; // so that one bad frame among thousands shows

let frames = []; // of the sequence on the screen

function bars(fits, width) {
  const framePx = width / fits.length;
  return Object.entries(VERDICTS).map(([letter, verdict]) => {
    const height = BAR_PX[verdict];
    const boxes = [...fits.matchAll(new RegExp(`${letter}+`, "g"))].map(({ index, 0: run }) => {
      const length = Math.max(run.length * framePx, height === ROW_PX ? LEAST_WIDTH_PX : 0);
      return `M${Math.min(index * framePx, width - length).toFixed(2)} ${(ROW_PX - height) / 2}h${length.toFixed(2)}v${height}h${-length.toFixed(2)}z`;
    });
    return boxes.length ? svg("path", { class: verdict, d: boxes.join("") }) : "";
  });
}

// `rows` have a name, a colour and the instance.
export function showStrip(view, rows) {
  const { sequence, index } = view;
  frames = sequence.frames;
  refill($("row-names"), (rows.length ? rows : [{ name: "Frames" }]).map(({ name, colour, instance }) => element("span", {
    className: instance && instance === view.instance ? "current" : "", title: name, style: { borderColor: colour },
  }, name)));
  const width = $("rows").clientWidth;
  const keyFrame = (key) => svg("path", { class: "key", d: `M${(key + 0.5) * width / frames.length} 2l5 5l-5 5l-5 -5z` });
  const lines = rows.length ? rows.map(({ instance }) => instance) : [{ fits: sequence.dropped.replaceAll(".", "w"), keys: [] }];
  refill($("bars"), lines.map(({ fits, keys }) => svg("svg", { width, height: ROW_PX }, ...bars(fits, width), ...keys.map(keyFrame))));
  const sample = (letter) => svg("svg", { width: 18, height: ROW_PX }, ...bars(letter, 18));
  refill($("verdicts"), [...sequence.has_depth ? "gdlhx" : "ulhx"].map((letter) => dim(sample(letter), VERDICTS[letter])));
  const { first, last } = rangeOf(view);
  Object.assign($("cursor").style, { left: `${100 * first / frames.length}%`, width: `${100 * (last - first + 1) / frames.length}%` });
  Object.assign($("rows"), { ariaValueMax: frames.length, ariaValueNow: index + 1 });
  $("row-names").onclick = ({ target }) => {
    const row = rows[[...$("row-names").children].indexOf(target)];
    if (row) select(row.instance.id);
  };
}

export function startStrip() {
  const frameAt = ({ clientX }) => {
    const { left, width } = $("rows").getBoundingClientRect();
    return clamp(Math.floor(frames.length * (clientX - left) / width), 0, frames.length - 1);
  };
  $("rows").onpointerdown = (event) => {
    $("rows").setPointerCapture(event.pointerId);
    seek(frameAt(event), event.shiftKey);
  };
  $("rows").onpointermove = (event) => {
    $("rows").title = `Frame ${frames[frameAt(event)]}`;
    if ($("rows").hasPointerCapture(event.pointerId) && !isBehind()) seek(frameAt(event), false);
  };
  $("rows").onpointerup = (event) => seek(frameAt(event), false);
}
