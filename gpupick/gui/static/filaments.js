// Drawing, deleting and moving filaments.

import { clamp } from "./dom.js";
import { distance, nearest, pointsOf } from "./geometry.js";
import { actHere } from "./history.js";
import { addMark, clickable, removalOf } from "./marking.js";
import { beforeLeaving, diameterPx, marksOf, picks } from "./micrograph.js";
import { store, update } from "./store.js";

// In filament widths.
const ON_POINT = 0.5;
const ON_FILAMENT = 1;
const HANDLE_SPACING = 4;

/** Clamp a point to the micrograph. */
const inside = ([x, y]) => [clamp(x, 0, store.header.width - 1), clamp(y, 0, store.header.height - 1)];

/** A second click on the last point ends the line. */
export function extendDraft(point) {
  const draft = store.draft ?? [];
  if (draft.length && nearest([[draft.at(-1)]], inside(point), ON_POINT)) endDraft();
  else update({ draft: [...draft, inside(point)] });
}

export const shortenDraft = () => update({ draft: store.draft.length > 1 ? store.draft.slice(0, -1) : null });

export function endDraft() {
  if (store.draft?.length > 1) addMark("particles", store.draft);
  update({ draft: null });
}

beforeLeaving.push(endDraft);

/** Remove the mark at a point, or mark the traced filament there as a mistake. */
export function deleteFilament(point) {
  const traced = pointsOf(picks());
  const old = nearest(clickable(), point, ON_FILAMENT);
  const meant = nearest(traced, point, ON_FILAMENT);
  // Prefer a nearer traced filament that crosses the mark, unless the click is right on the mark.
  const crosses = old && meant && nearest([old, meant], point, ON_FILAMENT) === meant && !nearest([old], point, ON_POINT / 2);
  if (old && !crosses) actHere({ type: "mark", remove: removalOf(old) });
  else if (meant) addMark("mistakes", meant);
}

function thinned(line) {
  const kept = [line[0]];
  const isFar = (from, to, share) => distance(from, to) > share * HANDLE_SPACING * diameterPx();
  for (const point of line) if (isFar(kept.at(-1), point, 1) && isFar(point, line.at(-1), 0.5)) kept.push(point);
  return [...kept, line.at(-1)];
}

/** Return the filament near a place as { points, drawn }, with the points that can be dragged. */
export function movableAt(place) {
  if (store.tool !== "particles" || store.draft || !place) return undefined;
  const drawn = nearest(marksOf("particles"), place, ON_FILAMENT);
  const traced = nearest(pointsOf(picks()), place, ON_FILAMENT);
  return drawn ? { points: drawn, drawn } : traced && { points: thinned(traced) };
}

/** Return the filament with the `index` of its point at a place, if it has one there. */
export function handleAt(place) {
  const line = movableAt(place);
  const index = line?.points.findIndex((point) => distance(point, place) < ON_POINT * diameterPx());
  return index >= 0 ? { ...line, index } : undefined;
}

export const moveHandle = (handle, to) => update({ moved: { ...handle, points: handle.points.with(handle.index, inside(to)) } });

/** A traced filament that was moved becomes a drawn one. */
export function dropHandle() {
  const { points, drawn } = store.moved ?? {};
  if (points) addMark("particles", points, { remove: drawn ? { particles: [drawn] } : {} });
  update({ moved: null });
}
