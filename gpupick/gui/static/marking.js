// What clicks and strokes do to the marks of particles, and to the masks.

import { nearest, distance, pointsOf } from "./geometry.js";
import { actHere } from "./history.js";
import { candidates, diameterPx, marks, marksOf, picks } from "./micrograph.js";
import { store, update } from "./store.js";

// In diameters. Peaks are at least SAME_PEAK apart, so a click further away may mean another peak.
const SAME_PEAK = 0.25;
const ON_PARTICLE = 0.5;
const SNAP = 0.2; // small, so that a click can correct a particle's centre

/** The marks that can be clicked. Those of kept classes are not drawn, so they are left out. */
export const clickable = () => Object.entries(marks()).flatMap(([kind, own]) => (kind === "kept" ? [] : own));

export const kindOf = (mark) => Object.keys(marks()).find((kind) => marksOf(kind).includes(mark));

export const removalOf = (mark) => (mark ? { [kindOf(mark)]: [mark] } : {});

function isInside([x, y]) {
  return x > -0.5 && y > -0.5 && x < store.header.width - 0.5 && y < store.header.height - 0.5;
}

/** Mark the nearest peak or mark as `kind`. If it already is of that kind, remove the mark. */
export function toggleMark(kind, point) {
  if (!isInside(point)) return;
  const isOwn = (mark) => kindOf(mark) === kind || (kind === "mistakes" && kindOf(mark) === "rejected");
  let old = nearest(clickable(), point, ON_PARTICLE);
  if (old && kind === "mistakes" && isOwn(old)) old = nearest([old], point, SAME_PEAK);
  const peak = kind === "mistakes" ? nearest(pointsOf(picks()), point, ON_PARTICLE) : nearest(pointsOf(candidates()), point, SNAP);
  const isFree = peak && !nearest(clickable(), peak[0], SAME_PEAK / 2);
  const meant = nearest([old, isFree && peak].filter(Boolean), point, ON_PARTICLE);
  if (!meant || meant !== old) return addMark(kind, meant ?? [point]);
  if (isOwn(old)) actHere({ type: "mark", remove: removalOf(old) });
  else addMark(kind, old, { remove: removalOf(old) });
}

/** Add a mark. It replaces a kept class's mark at the same place. */
export function addMark(kind, points, more = {}) {
  const add = { [kind]: [points.map((point) => point.map(Math.round))] };
  const remove = { ...removalOf(nearest(marksOf("kept"), points[0], SAME_PEAK)), ...more.remove };
  actHere({ ...more, type: "mark", add, remove });
}

export const brushes = () => ["paint", "erase", "clear"].includes(store.tool);

export const brushRadiusPx = () => (2 ** store.preferences.brush * diameterPx()) / 2;

export function extendStroke(point) {
  const { points = [], radius = brushRadiusPx() } = store.stroke ?? {};
  if (points.length && distance(points.at(-1), point) < radius / 8) return;
  update({ stroke: { type: store.tool, points: [...points, point.map(Math.round)], radius } });
}

export function endStroke() {
  if (store.stroke) actHere(store.stroke);
  update({ stroke: null });
}
