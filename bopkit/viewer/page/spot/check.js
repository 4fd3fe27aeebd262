// What the server knows about the check. A task is a question, with a `pixel` once it is answered: null if skipped.
import { api } from "../api.js";

export const check = { name: "", scenes: {}, objects: [], tasks: [] };

export const reload = async () => Object.assign(check, await api("check"));
export const isOpen = (task) => task.pixel === undefined;
export const objectOf = (id) => check.objects.find((each) => String(each.id) === String(id));
