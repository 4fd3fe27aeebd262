// A mesh that is turned by dragging, and on which a click picks a point. The server's `Portrait` draws it.
import { query, request } from "./api.js";
import { svg } from "./common.js";
import { pin, pinned, ZoomablePicture } from "./picture.js";

const DEGREES_A_PIXEL = 0.6;
const FIRST_TURN = new DOMMatrix().rotateAxisAngle(1, 0, 0, 115).rotateAxisAngle(0, 0, 1, 30); // z up, seen from a corner

const rowsOf = (turn) => [1, 2, 3].flatMap((row) => [1, 2, 3].map((column) => turn[`m${column}${row}`].toFixed(6)));

const turnOf = (rows) => new DOMMatrix([...[0, 1, 2].flatMap((column) => [...rows.map((row) => row[column]), 0]), 0, 0, 0, 1]);
const ring = (pixel, _, className) => pinned(pixel, `pin ${className}`, svg("circle", { r: 12 }), svg("circle", { r: 1.5 }));

export const meshUrl = (object, size, turn = FIRST_TURN) => `mesh/picture?${query({ object, size, turn: rowsOf(turn) })}`;

export class MeshPicker {
  #wanted = null; // the object, its turn and the points to mark
  #shown = null;
  #drawing = null;

  // `onPick` gets a promise of the point, as [x, y, z] in the model's millimetres, or of null beside the mesh.
  constructor(holder, { onPick, onError }) {
    this.picture = new ZoomablePicture(holder, {
      onClick: (pixel) => this.#shown && onPick?.(request("mesh/point", { object: this.#shown.object, turn: rowsOf(this.#shown.turn), pixel })),
      onDrag: ([x, y]) => {
        const turn = new DOMMatrix().rotateAxisAngle(y, -x, 0, DEGREES_A_PIXEL * Math.hypot(x, y)).multiply(this.#wanted.turn);
        this.#want({ turn }).catch(onError);
      },
    });
  }

  // Points are numbered from 1.
  show(object, points) {
    return this.#want({ object, points, mark: pin, turn: object === this.#wanted?.object ? this.#wanted.turn : FIRST_TURN });
  }

  // Rings one point, and turns it to the front.
  async point(object, point) {
    const turn = turnOf(await request("mesh/facing", { object, point }));
    this.picture.zoomBy(0);
    return this.#want({ object, points: [point], mark: ring, turn });
  }

  // Only the latest wish is drawn, so a quick drag builds no queue.
  #want(changes) {
    this.#wanted = { ...this.#wanted, ...changes };
    return this.#drawing ??= this.#draw().finally(() => (this.#drawing = null));
  }

  async #draw() {
    while (this.#shown !== this.#wanted) {
      const wanted = this.#wanted;
      const { object, turn, points, mark } = wanted;
      const marks = points.length ? await request("mesh/marks", { object, turn: rowsOf(turn), points }) : [];
      await this.picture.show(meshUrl(object, null, turn), marks.map(({ pixel, is_hidden }, index) => mark(pixel, index + 1, is_hidden ? "faint" : "")));
      this.#shown = wanted;
    }
  }
}
