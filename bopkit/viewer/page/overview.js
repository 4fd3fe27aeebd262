// The page that the viewer opens on: what the chosen frames hold, and the labels that are worth a look.
import { link } from "./address.js";
import { api, remembered } from "./api.js";
import { bar, histogram, viewpointMap } from "./charts.js";
import { $, counted, dim, element, length, note, number, objectName, percent, refill, sum, tableRow } from "./common.js";
import { conditionsOf } from "./filters.js";
import { thumbnail } from "./gallery.js";
import { conditionText, filtersOf, yesOrNo } from "./scope.js";
import { session } from "./session.js";

const THUMBNAILS = 12;
const MOST_VALUES = 12; // of one condition
const ORDERS = {
  misfit: ["Worst fit", (value) => value?.toFixed(2) ?? ""],
  hidden: ["Least visible", percent],
  near: ["Nearest", length],
  far: ["Farthest", length],
  frames: ["Frames", () => ""],
};

const card = (id, title, remark, ...children) =>
  element("section", { id, className: "card" }, element("h2", {}, title, dim(remark)), ...children);
const filterLink = (state, key, value, text) =>
  element("a", { href: link({ ...state, [key]: state[key] === value ? null : value }), ariaCurrent: state[key] === value }, text);

const labelsByObject = ({ state, counts }) => counts.labels.filter(([id]) => (state.object ?? String(id)) === String(id));

function totals(view) {
  const labels = labelsByObject(view);
  const counts = { image: view.imageCount, scene: view.listed.length, label: sum(labels.map(([, count]) => count)), object: labels.length };
  return Object.entries(counts).filter(([noun, count]) => count || noun === "image").map(([noun, count]) => {
    const figure = `${number(count)}${view.counts.done || noun === "scene" ? "" : "…"}`;
    return element("p", {}, element("b", {}, figure), " ", dim(count === 1 ? noun : `${noun}s`));
  });
}

const splitLinks = ({ dataset, state }) => dataset.splits.map((split, at) => {
  const [count, noun] = dataset.split_sizes[at];
  const href = link({ split, layers: state.layers });
  return element("a", { href, className: "fact", ariaCurrent: split === state.split }, split, dim(count ? counted(count, noun) : ""));
});

function objectsCard(view, sample) {
  const labels = labelsByObject(view);
  const most = Math.max(...labels.map(([, count]) => count));
  const rows = labels.map(([id, count]) => {
    const { distance_mm, visib_fract, coverage } = sample.objects.find((each) => each.id === id) ?? {};
    const name = filterLink(view.state, "object", String(id), objectName(view.dataset, id));
    return tableRow("td", [name, bar(count / most), number(count), length(distance_mm?.median), percent(visib_fract?.median), percent(coverage)]);
  });
  const unseen = view.counts.done && !view.state.object ? view.dataset.objects.filter(({ id }) => !labels.some(([seen]) => seen === id)) : [];
  const headings = tableRow("th", ["", "", "labels", "median distance", "median visible", "viewpoints"]);
  return card("object-table", "Objects", "", element("table", {}, headings, ...rows),
    unseen.length ? note(`Not in these frames: ${unseen.map(({ id }) => objectName(view.dataset, id)).join(", ")}.`) : "");
}

function conditionCards({ state, listed, imagesIn }) {
  return conditionsOf(listed).map(([name, values]) => {
    const images = new Map(values.map((value) => [value, 0]));
    for (const { id, conditions } of listed) {
      const value = conditionText(conditions[name]);
      images.set(value, images.get(value) + (imagesIn.get(id) ?? 0));
    }
    const most = Math.max(1, ...images.values());
    const rows = values.slice(0, MOST_VALUES).map((value) =>
      tableRow("td", [filterLink(state, `where.${name}`, value, yesOrNo(value)), bar(images.get(value) / most), number(images.get(value))]));
    const rest = values.length > MOST_VALUES ? note(`And ${counted(values.length - MOST_VALUES, "more value")}.`) : "";
    return card("", name, "images", element("table", {}, ...rows), rest);
  });
}

function chartCards(sample) {
  const cells = sample.viewpoints.flat();
  return [
    card("viewpoints", "Viewpoints", `${percent(cells.filter(Boolean).length / cells.length)} of the sphere`, ...viewpointMap(sample.viewpoints)),
    card("distances", "Distance", "", ...histogram(sample.distance_mm, length)),
    card("visibility", "Visibility", "", ...(sample.visib_fract
      ? histogram(sample.visib_fract, percent) : [note("These frames have no scene_gt_info.json.")])),
  ];
}

function whyNone(order) {
  if (order !== "misfit") return "There is no picture to show.";
  return session.report.state === "done" ? "The check could measure none of these labels." : "Run a check, on the right, to measure how well each label fits.";
}

async function showGallery({ dataset, state }, sample) {
  const orders = Object.keys(ORDERS).filter((name) => name === "frames" || (name === "hidden" ? sample.visib_fract : sample.labels));
  const usual = orders.find((name) => name !== "misfit" || session.report.measured);
  const order = orders.includes(state.order) ? state.order : usual;
  const most = Number(state.most) || THUMBNAILS;
  const rows = await (order === "misfit" ? api : remembered)("thumbnails", { ...filtersOf(state), order, most: most + 1, of: sample.images });
  refill($("orders"), orders.map((name) =>
    element("a", { href: link({ ...state, order: name, most: null }), ariaCurrent: name === order }, ORDERS[name][0])));
  const thumbnails = rows.slice(0, most).map((row) => thumbnail(dataset, { ...state, ...row }, state, ORDERS[order][1](row.value)));
  refill($("thumbnails"), thumbnails.length ? thumbnails : [note(whyNone(order))]);
  Object.assign($("more"), { hidden: rows.length <= most, href: link({ ...state, most: most + 3 * THUMBNAILS }) });
}

function remarks(view, sample) {
  const isSampled = !view.counts.done || sample.images < view.imageCount;
  const source = `${counted(sample.images, "image")} in ${counted(sample.scenes, "scene")}`;
  return [
    !view.listed.length && "No image passes these filters.",
    sample.images && !sample.labels && (view.isPrivate && view.dataset.kind !== "dataset" ? "This split's poses are private." : "These frames have no poses."),
    sample.images && isSampled && `Totals are exact. Thumbnails, charts and medians are from a sample of ${source}.`,
  ].filter(Boolean).map((text) => note(text));
}

export async function showOverview(view) {
  refill($("totals"), totals(view));
  refill($("splits"), splitLinks(view));
  if (view.isBroken) throw new Error(view.problems.at(-1));
  // Once an object's scenes are known, its sample is taken from those alone.
  const sample = await remembered("overview", { ...filtersOf(view.state), counted: view.state.object && view.counts.done });
  const problems = [...view.problems, ...sample.problems].slice(0, 5).map((text) => element("p", { className: "warning" }, text));
  refill($("remarks"), [...problems, ...remarks(view, sample)]);
  refill($("charts"), sample.labels ? chartCards(sample) : []);
  refill($("tables"), sample.labels ? [objectsCard(view, sample)] : []);
  refill($("conditions"), conditionCards(view));
  await showGallery(view, sample);
}
