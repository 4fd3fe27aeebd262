// A picture that can be zoomed, panned and clicked on, with a drawing over it.
// Places are in the picture's pixels, whose centres are at whole numbers, whatever the zoom and the screen.
import { clamp, element, refill, svg } from "./common.js";

const DRAG_PX = 4; // a pointer that has moved less has clicked
const MOST_ZOOM = 40;

// Keeps its size on the screen at any zoom.
export const pinned = ([x, y], className, ...children) =>
  svg("g", { transform: `translate(${x} ${y})`, class: className }, svg("g", { class: "pinned" }, ...children));

export const pin = (pixel, text = "", className = "") => pinned(pixel, `pin ${className}`,
  svg("path", { d: "M-9 0h6M3 0h6M0 -9v6M0 3v6" }), svg("text", { x: 8, y: -7 }, text));

export class ZoomablePicture {
  #image = element("img", { alt: "" });
  #drawing = svg("svg", {});
  #size = [1, 1];
  #centre = [0, 0];
  #zoom = 1;
  #press = null;

  // `onClick` gets [x, y]. With `onDrag`, a drag gives it screen pixels, and pans only with Shift or another button.
  constructor(holder, { onClick, onDrag }) {
    this.holder = holder;
    holder.classList.add("zoomable");
    holder.append(this.#image, this.#drawing);
    new ResizeObserver(() => this.#place()).observe(holder);
    holder.oncontextmenu = (event) => event.preventDefault();
    holder.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(2 ** clamp(-event.deltaY / (event.deltaMode || event.ctrlKey ? 30 : 300), -1, 1), this.#pixelAt(event));
    }, { passive: false });
    holder.onpointerdown = (event) => {
      holder.setPointerCapture(event.pointerId);
      this.#press = { at: event, isMain: event.button === 0 && !event.shiftKey, isDrag: false };
    };
    holder.onpointermove = (event) => {
      if (!this.#press) return;
      const moved = [event.clientX - this.#press.at.clientX, event.clientY - this.#press.at.clientY];
      if (!(this.#press.isDrag ||= Math.hypot(...moved) > DRAG_PX)) return;
      this.#press.at = event;
      if (onDrag && this.#press.isMain) return onDrag(moved);
      this.#centre = this.#centre.map((value, axis) => value - moved[axis] / this.#scale());
      this.#place();
    };
    holder.onpointerup = () => {
      const pixel = this.#press?.isMain && !this.#press.isDrag && this.#pixelAt(this.#press.at);
      if (pixel && pixel.every((value, axis) => value >= -0.5 && value < this.#size[axis] - 0.5)) onClick(pixel);
    };
    holder.onlostpointercapture = () => (this.#press = null);
  }

  // The picture and its drawing change together, once the picture has arrived.
  async show(url, shapes = []) {
    if (this.#image.getAttribute("src") !== url) {
      const image = element("img", { src: url, alt: "", draggable: false });
      await image.decode();
      this.#image.replaceWith(image);
      this.#image = image;
    }
    const size = [this.#image.naturalWidth, this.#image.naturalHeight];
    if (`${size}` !== `${this.#size}`) [this.#size, this.#zoom] = [size, 1];
    refill(this.#drawing, shapes);
    this.#place();
  }

  // The place `about` stays where it is on the screen.
  zoomBy(factor, about = this.#centre) {
    const zoom = clamp(this.#zoom * factor, 1, MOST_ZOOM);
    this.#centre = this.#centre.map((value, axis) => about[axis] + (value - about[axis]) * this.#zoom / zoom);
    this.#zoom = zoom;
    this.#place();
  }

  #room() {
    const { width, height } = this.holder.getBoundingClientRect();
    return [width, height];
  }

  #scale = () => this.#zoom * Math.min(...this.#room().map((side, axis) => side / this.#size[axis]));

  #pixelAt({ clientX, clientY }) {
    const { left, top, width, height } = this.holder.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2].map((offset, axis) => this.#centre[axis] + offset / this.#scale());
  }

  #place() {
    const scale = this.#scale();
    if (!scale) return; // it is hidden
    const seen = this.#room().map((side) => side / scale);
    this.#centre = this.#size.map((side, axis) => {
      const [middle, play] = [(side - 1) / 2, Math.max(side - seen[axis], 0) / 2];
      return clamp(this.#centre[axis], middle - play, middle + play);
    });
    const [left, top] = this.#centre.map((value, axis) => value - seen[axis] / 2);
    this.#image.style.transform = `scale(${scale}) translate(${-0.5 - left}px, ${-0.5 - top}px)`;
    this.#image.style.imageRendering = scale > 4 ? "pixelated" : "auto";
    this.#drawing.setAttribute("viewBox", [left, top, ...seen].join(" "));
    this.#drawing.style.setProperty("--screen-pixel", 1 / scale);
  }
}
