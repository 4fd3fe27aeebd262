// Which split, camera and scenes a state means.
import { remembered } from "./api.js";
import { distinct, sum } from "./common.js";

export const conditionText = (value) => String(value ?? "none");
export const yesOrNo = (text) => (text === "true" ? "yes" : text === "false" ? "no" : text);

const isCondition = (key) => key.startsWith("where.");

export const filtersOf = (state) =>
  Object.fromEntries(Object.entries(state).filter(([key]) => isCondition(key) || ["split", "camera", "object"].includes(key)));

// `scenes` pass the conditions. Once they are counted, `listed` has those of them that also show the object.
export async function scopeOf(dataset, asked) {
  const state = { ...asked, split: dataset.splits.includes(asked.split) ? asked.split : dataset.first_split };
  const split = await remembered("split", { split: state.split })
    .catch(({ message }) => ({ scenes: [], problems: [message], isBroken: true }));
  const cameras = distinct(split.scenes.flatMap((scene) => scene.cameras));
  if (!cameras.includes(state.camera)) state.camera = cameras[0];
  const conditions = Object.entries(state).filter(([key]) => isCondition(key));
  const scenes = split.scenes.filter((scene) => scene.cameras.includes(state.camera)
    && conditions.every(([key, value]) => conditionText(scene.conditions[key.slice("where.".length)]) === value));
  const counts = split.isBroken ? { done: true, images: [], labels: [], problems: [] } : await remembered("counts", filtersOf(state));
  const imagesIn = new Map(counts.images);
  return {
    dataset, state, cameras, scenes, counts, imagesIn,
    all: split.scenes,
    listed: state.object ? scenes.filter(({ id }) => imagesIn.get(id) !== 0) : scenes,
    imageCount: sum([...imagesIn.values()]),
    isPrivate: split.private,
    isBroken: split.isBroken,
    problems: [...dataset.problems, ...split.problems, ...counts.problems],
  };
}
