// Distances on the micrograph. A mark is a list of points: one for a particle, several for a line.

import { clamp } from "./dom.js";
import { diameterPx } from "./micrograph.js";

export const distance = ([x, y], [toX, toY]) => Math.hypot(x - toX, y - toY);

function distanceToPiece([x, y], [fromX, fromY], [toX, toY]) {
  const [dx, dy] = [toX - fromX, toY - fromY];
  const share = clamp(((x - fromX) * dx + (y - fromY) * dy) / (dx * dx + dy * dy || 1), 0, 1);
  return Math.hypot(fromX + share * dx - x, fromY + share * dy - y);
}

/** Return the mark nearest to a point, or undefined if none is within `diameters`. */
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

export const pointsOf = (peaks) => peaks.map(({ points }) => points);
