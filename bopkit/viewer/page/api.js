// Talking to the server.
export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

export class NoAnswer extends Error {
  message = "bopkit does not answer. Start it again.";
}

export async function request(route, values = {}, options = {}) {
  const response = await fetch(`${route}?${query(values)}`, options).catch(() => {
    throw new NoAnswer();
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const api = (route, values, method = "GET") => request(`api/${route}`, values, { method });

// Sends a change that has more to it than fits into an address.
export const post = (route, change) =>
  request(`api/${route}`, {}, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(change) });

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
