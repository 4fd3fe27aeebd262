// Commands that can be copied with one click.
import { element } from "./common.js";

function copyButton(text) {
  const button = element("button", { className: "copy", title: `Copy: ${text}` }, "Copy");
  button.onclick = async () => {
    button.textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "Not allowed");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}

export const command = (text) => element("div", { className: "command" }, element("code", {}, text), copyButton(text));

// Messages quote names and commands between backticks.
export const withCommands = (text) => text.split(/`([^`]+)`/).flatMap((part, index) =>
  (index % 2 ? [element("code", {}, part), /^bopkit (?!view)/.test(part) ? copyButton(part) : ""] : part));
