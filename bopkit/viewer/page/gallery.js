// Thumbnails that open their frames.
import { link } from "./address.js";
import { frameOf, thumbnailUrl } from "./api.js";
import { dim, element, objectName } from "./common.js";

// `place` has a frame, and perhaps the instance and the object of one label in it.
export function thumbnail(dataset, place, state, remark = "") {
  const isLabel = place.instance != null;
  const href = link({ ...state, ...frameOf(place), page: null, grid: null, focus: place.instance });
  const name = isLabel ? objectName(dataset, place.object) : `image ${place.image}`;
  const picture = element("img", { loading: "lazy", src: thumbnailUrl(dataset, place), alt: "" });
  const title = `${place.split}, scene ${place.scene}, image ${place.image}${place.camera ? `, camera ${place.camera}` : ""}`;
  return element("a", { href, title, className: place.at_fault ? "thumbnail fault" : "thumbnail" },
    picture,
    element("span", { className: "fact" }, element("span", {}, name), remark),
    dim(isLabel ? `scene ${place.scene}, image ${place.image}` : `scene ${place.scene}`));
}
