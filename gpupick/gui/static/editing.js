// What the user's actions do to the marks. A change shows at once, and is saved behind that.

import { candidates, diameterPx, marks, picks, show, takeMarks, withImage } from "./micrograph.js";
import { send } from "./server.js";
import { store, update } from "./store.js";

// In diameters. A click on a particle moves only a little, so that it can correct a centre.
const ON_MARK = 0.4;
const SNAP = { particles: 0.2, mistakes: 0.5 };

export const distance = ([x, y], [toX, toY]) => Math.hypot(x - toX, y - toY);

/** Return the nearest of the marks within so many diameters of a point, if there is one. */
export function nearest(among, point, diameters) {
  let [best, least] = [undefined, diameters * diameterPx()];
  for (const mark of among) {
    const apart = distance(point, mark[0]);
    if (apart < least) [best, least] = [mark, apart];
  }
  return best;
}

export function isInside([x, y]) {
  return x > -0.5 && y > -0.5 && x < store.header.width - 0.5 && y < store.header.height - 0.5;
}

/** Mark a point, on the centre of a peak if one is near. A mark of that kind there is taken back. */
export function toggleMark(kind, point) {
  if (!store.saved || !isInside(point)) return;
  const { particles, mistakes } = marks();
  const old = nearest([...particles, ...mistakes], point, ON_MARK);
  const oldKind = particles.includes(old) ? "particles" : "mistakes";
  const remove = old ? { [oldKind]: [old] } : {};
  if (old && oldKind === kind) return save("marks", { remove });
  const peaks = (kind === "mistakes" ? picks() : candidates()).map(({ points }) => points);
  addMark(kind, nearest(peaks, point, SNAP[kind]) ?? old ?? [point], remove);
}

export function addMark(kind, points, remove = {}) {
  save("marks", { add: { [kind]: [points.map((point) => point.map(Math.round))] }, remove });
}

export const brushRadiusPx = () => (store.brush * diameterPx()) / 2;

export function extendStroke(point) {
  const { points = [], radius = brushRadiusPx() } = store.stroke ?? {};
  if (points.length && distance(points.at(-1), point) < radius / 8) return;
  const erases = store.tool === "erase";
  update({ stroke: { points: [...points, point.map(Math.round)], radius, erases } });
}

export function endStroke() {
  if (store.stroke) save("paint", store.stroke);
  update({ stroke: null });
}

async function save(path, body) {
  const change = { number: store.number, ...body };
  update({ unsaved: [...store.unsaved, change] });
  const saved = await withImage(await send(`micrographs/${change.number}/${path}`, body), "paint");
  if (saved && change.number === store.number) takeMarks(saved);
  update({ unsaved: store.unsaved.filter((other) => other !== change) });
}

/** `step` is "undo" or "redo". The micrograph that it changes comes into view. */
export async function retrace(step) {
  const numbers = await send(step);
  if (numbers?.length && !numbers.includes(store.number)) show(numbers[0]);
}

addEventListener("beforeunload", (event) => {
  if (store.unsaved.length) event.preventDefault();
});
