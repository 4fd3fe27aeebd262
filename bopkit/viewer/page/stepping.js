// Finding the frame that a state asks for, and the frames before and after it.
import { remembered } from "./api.js";
import { clamp } from "./common.js";

// The scene that is asked for, or else the one that is most like it.
function startingScene({ all, listed, state }) {
  const asked = all.find(({ id }) => String(id) === state.scene);
  const likeness = ({ id, sequence, conditions }) => (asked
    ? 1000 * (id === asked.id) + 100 * (sequence === asked.sequence)
      + Object.keys(conditions).filter((name) => conditions[name] === asked.conditions[name]).length
    : -Math.abs(id - (Number(state.scene) || 0)));
  return indexOfMost(listed.map(likeness));
}

const indexOfMost = (values) => values.reduce((best, value, index) => (value > values[best] ? index : best), 0);

// Scenes are opened one by one, round the split, until one has an image that passes the filter.
async function findScene({ listed, state: { split, camera, object } }, start, direction) {
  for (let tried = 0; tried < listed.length; tried++) {
    const scene = listed.at((start + direction * tried) % listed.length);
    const images = await remembered("images", { split, camera, object, scene: scene.id });
    if (images.length) return { scene, images };
  }
  return { scene: null, images: [] };
}

function nearest(images, id) {
  const after = images.findIndex((each) => each >= id);
  if (after < 0) return images.length - 1;
  return after > 0 && id - images[after - 1] < images[after] - id ? after - 1 : after;
}

// Gives the scene, its images and the place among them.
export async function locate(scope, byScenes = 0) {
  const found = await findScene(scope, startingScene(scope) + byScenes, Math.sign(byScenes) || 1);
  return { ...found, index: nearest(found.images, Number(scope.state.image) || 0) };
}

// From a scene's end, a step goes on into the next scene. A sweep's grid stays with its scene.
export async function stepImages(scope, steps) {
  const here = await locate(scope);
  const last = here.images.length - 1;
  if (!here.scene || here.index !== (steps > 0 ? last : 0)) return { ...here, index: clamp(here.index + steps, 0, last) };
  const direction = Math.sign(steps);
  const found = scope.state.grid ? here : await findScene(scope, scope.listed.indexOf(here.scene) + direction, direction);
  return { ...found, index: steps > 0 ? 0 : found.images.length - 1 };
}

export const stateAt = (state, { scene, images, index }) =>
  (scene ? { ...state, scene: String(scene.id), image: String(images[index]), camera: state.camera || null } : state);
