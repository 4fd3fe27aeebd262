// A sweep shows each pose under many settings.
import { link } from "./address.js";
import { pictureUrl } from "./api.js";
import { distinct, element } from "./common.js";

const SETTINGS = ["rgb", "exposure", "gain"];

export const isSweep = (scene) => SETTINGS.every((name) => name in scene.conditions);

export const settingName = ({ conditions: { brightness, rgb, depth_mode } }) =>
  [brightness != null && `B${brightness}`, rgb, depth_mode != null && `depth ${depth_mode}`].filter(Boolean).join(" · ");

// The scenes that differ from this one in their colour setting alone have the same poses.
export function gridRows({ dataset, all: scenes, scene, state }) {
  const fixed = Object.keys(scene.conditions).filter((name) => !SETTINGS.includes(name));
  const family = scenes.filter(
    (other) => other.sequence === scene.sequence && fixed.every((name) => other.conditions[name] === scene.conditions[name]),
  );
  const cell = (other) => {
    if (!other) return element("td");
    const own = { ...state, scene: other.id, grid: null };
    for (const name of SETTINGS) delete own[`where.${name}`];
    const picture = element("img", { src: pictureUrl(dataset, own, 400), alt: other.conditions.rgb, title: other.conditions.rgb });
    return element("td", { className: other === scene ? "current" : "" }, element("a", { href: link(own) }, picture));
  };
  const row = (title, cells) => element("tr", {}, element("th", {}, title), ...cells);
  const manual = family.filter((other) => other.conditions.exposure != null);
  const [exposures, gains] = ["exposure", "gain"].map((name) => distinct(manual.map((other) => other.conditions[name])));
  const at = (exposure, gain) => manual.find(({ conditions }) => conditions.exposure === exposure && conditions.gain === gain);
  return [
    row("", gains.map((gain) => element("th", {}, `gain ${gain}`))),
    ...exposures.map((exposure) => row(`exposure ${exposure}`, gains.map((gain) => cell(at(exposure, gain))))),
    ...family.filter((other) => !manual.includes(other)).map((other) => row(other.conditions.rgb, [cell(other)])),
  ];
}
