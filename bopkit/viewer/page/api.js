// Talking to `bopkit view`.
export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

export async function api(route, values = {}, method = "GET") {
  const response = await fetch(`api/${route}?${query(values)}`, { method }).catch(() => {
    throw new Error("bopkit view does not answer. Start it again.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const MOST_REMEMBERED = 64;
const answers = new Map();

// For answers that stay true until a file changes.
export async function remembered(route, values) {
  const key = `${route}?${query(values)}`;
  const answer = answers.get(key) ?? await api(route, values);
  answers.delete(key);
  if (answer.done !== false) answers.set(key, answer);
  if (answers.size > MOST_REMEMBERED) answers.delete(answers.keys().next().value);
  return answer;
}

export const forget = () => answers.clear();

export const frameOf = ({ split, scene, camera, image }) => ({ split, scene, camera, image });

// The version makes the browser fetch a picture again after its files have changed.
export const pictureUrl = ({ version }, state, size) =>
  `picture?${query({ ...frameOf(state), layers: state.layers, object: state.object, size, version })}`;

export const thumbnailUrl = ({ version }, place) => `thumbnail?${query({ ...frameOf(place), instance: place.instance, version })}`;
