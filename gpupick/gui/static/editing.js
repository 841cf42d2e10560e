// What the user's actions do to the marks. A change shows at once, and is saved behind that.

import { OF_FILAMENTS, clamp } from "./dom.js";
import { candidates, diameterPx, marks, picks, show, takeMarks, withImage } from "./micrograph.js";
import { send } from "./server.js";
import { store, update } from "./store.js";

// In diameters. A click on a particle moves only a little, so that it can correct a centre.
const ON_MARK = 0.5;
const SNAP = { particles: 0.2, mistakes: 0.5 };
const ON_FILAMENT = 1;

export const distance = ([x, y], [toX, toY]) => Math.hypot(x - toX, y - toY);

function distanceToPiece([x, y], [fromX, fromY], [toX, toY]) {
  const [dx, dy] = [toX - fromX, toY - fromY];
  const share = clamp(((x - fromX) * dx + (y - fromY) * dy) / (dx * dx + dy * dy || 1), 0, 1);
  return Math.hypot(fromX + share * dx - x, fromY + share * dy - y);
}

/** Return the nearest of the marks within so many diameters of a point, if there is one. */
export function nearest(among, point, diameters) {
  let [best, least] = [undefined, diameters * diameterPx()];
  for (const mark of among) {
    for (let i = 0; i < mark.length; i++) {
      const apart = distanceToPiece(point, mark[i], mark[i + 1] ?? mark[i]);
      if (apart < least) [best, least] = [mark, apart];
    }
  }
  return best;
}

function isInside([x, y]) {
  return x > -0.5 && y > -0.5 && x < store.header.width - 0.5 && y < store.header.height - 0.5;
}

/** Use the tool "particles" or "mistakes" at a point. */
export function markAt(kind, point) {
  if (!store.saved) return;
  if (!OF_FILAMENTS) return isInside(point) && toggleMark(kind, point);
  if (kind === "particles") return extendDraft(point);
  return store.draft ? endDraft() : deleteFilament(point);
}

/** Return the mark near a point, and what removes it. */
function markNear(point, diameters) {
  const { particles, mistakes } = marks();
  const old = nearest([...particles, ...mistakes], point, diameters);
  return { old, remove: old ? { [particles.includes(old) ? "particles" : "mistakes"]: [old] } : {} };
}

/** A second click on the last point ends the line. One beside the picture counts as on its edge. */
function extendDraft([x, y]) {
  const point = [clamp(x, 0, store.header.width - 1), clamp(y, 0, store.header.height - 1)];
  const draft = store.draft ?? [];
  if (draft.length && nearest([[draft.at(-1)]], point, ON_MARK)) endDraft();
  else update({ draft: [...draft, point] });
}

function endDraft() {
  if (store.draft.length > 1) addMark("particles", store.draft);
  update({ draft: null });
}

/** A mark is taken back, and a traced filament becomes a mistake. */
function deleteFilament(point) {
  const { old, remove } = markNear(point, ON_FILAMENT);
  const traced = nearest(picks().map(({ points }) => points), point, ON_FILAMENT);
  if (old) save("marks", { remove });
  else if (traced) addMark("mistakes", traced);
}

/** Mark a point, on the centre of a peak if one is near. A mark of that kind there is taken back. */
function toggleMark(kind, point) {
  const { old, remove } = markNear(point, ON_MARK);
  if (remove[kind]) return save("marks", { remove });
  const peaks = (kind === "mistakes" ? picks() : candidates()).map(({ points }) => points);
  addMark(kind, nearest(peaks, point, SNAP[kind]) ?? old ?? [point], remove);
}

export function addMark(kind, points, remove = {}) {
  save("marks", { add: { [kind]: [points.map((point) => point.map(Math.round))] }, remove });
}

export const paints = () => store.tool === "paint" || store.tool === "erase";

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
  if (store.draft) return update({ draft: null });
  const numbers = await send(step);
  if (numbers?.length && !numbers.includes(store.number)) show(numbers[0]);
}

addEventListener("beforeunload", (event) => {
  if (store.unsaved.length) event.preventDefault();
});
