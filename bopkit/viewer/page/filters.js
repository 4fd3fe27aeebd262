// The menus that choose frames, and the count of what they leave.
import { $, counted, dim, distinct, element, objectName, percent, refill } from "./common.js";
import { change, go } from "./navigation.js";
import { conditionText, yesOrNo } from "./scope.js";
import { isSweep, settingName } from "./sweep.js";

export const conditionsOf = (scenes) => distinct(scenes.flatMap((scene) => Object.keys(scene.conditions)))
  .map((name) => [name, distinct(scenes.map((scene) => conditionText(scene.conditions[name])))]);

const sceneName = (scene) =>
  [`${scene.id} ${scene.sequence ?? ""}`.trim(), isSweep(scene) && settingName(scene)].filter(Boolean).join(" · ");

function menu(title, name, options, chosen) {
  const items = options.map(([value, text]) => new Option(text ?? "all", JSON.stringify(value), value === chosen, value === chosen));
  return element("label", { className: "choice", title }, dim(title), element("select", { name }, ...items));
}

export function showFilters({ dataset, state, page, all, listed, cameras, counts }) {
  const objects = distinct([...dataset.objects.map(({ id }) => id), ...counts.labels.map(([id]) => id)]); // some have no mesh
  const choice = (title, name, options) => menu(title, name, options, state[name] ?? null);
  const conditions = conditionsOf(all).filter(([, values]) => values.length > 1);
  refill($("choices"), [
    choice("split", "split", dataset.splits.map((name) => [name, name])),
    cameras.length > 1 ? choice("camera", "camera", cameras.map((name) => [name, name || "main"])) : "",
    choice("object", "object", [[null], ...objects.map((id) => [String(id), objectName(dataset, id)])]),
    ...conditions.map(([name, values]) => choice(name, `where.${name}`, [[null], ...values.map((value) => [value, yesOrNo(value)])])),
  ]);
  refill($("scenes"), page === "frames" ? [choice("scene", "scene", listed.map((scene) => [String(scene.id), sceneName(scene)]))] : []);
}

export function showSummary({ dataset, scenes, listed, counts, imageCount }) {
  const images = counts.done ? counted(imageCount, "image") : `counting images, ${percent(counts.images.length / (scenes.length || 1))}`;
  $("summary").textContent = [dataset.kind === "shards" && "shards", counted(listed.length, "scene"), images].filter(Boolean).join(" · ");
}

function onChoice({ target: select }) {
  const value = JSON.parse(select.value);
  select.blur(); // or a letter would choose from the menu
  if (select.name !== "split") go({ [select.name]: value });
  else change(({ layers, page, scene, image }) => ({ split: value, layers, page: page ?? (scene || image ? "frames" : null) }));
}

$("choices").onchange = $("scenes").onchange = onChoice;
