// The symbols of picks, marked particles and mistakes. They differ in shape as well as in colour.
// Each adds its outline to a path, around the origin or along points on the screen.

const CORNERS = [[-1, -1], [1, -1], [1, 1], [-1, 1]];

export function circle(path, radius, [x, y] = [0, 0]) {
  path.moveTo(x + radius, y);
  path.arc(x, y, radius, 0, 2 * Math.PI);
}

export function corners(path, radius) {
  const [far, near] = [radius + 2, radius * 0.45];
  for (const [dx, dy] of CORNERS) {
    path.moveTo(dx * near, dy * far);
    path.lineTo(dx * far, dy * far);
    path.lineTo(dx * far, dy * near);
  }
}

export function cross(path, radius, [x, y] = [0, 0]) {
  for (const [dx, dy] of CORNERS) {
    path.moveTo(x, y);
    path.lineTo(x + dx * radius * 0.6, y + dy * radius * 0.6);
  }
}

export function sights(path, radius) {
  for (const [dx, dy] of [[1, 0], [0, 1], [-1, 0], [0, -1]]) {
    path.moveTo(dx * (radius + 3), dy * (radius + 3));
    path.lineTo(dx * (radius + 14), dy * (radius + 14));
  }
}

export function axis(path, radius, points) {
  for (const point of points) path.lineTo(...point);
  for (const end of [points[0], points.at(-1)]) circle(path, Math.max(radius / 3, 2), end);
}

/** A drawn filament has a line along each side, which leaves its axis in view. */
export function rails(path, radius, points) {
  const [left, right] = [1, -1].map((side) =>
    points.map(([x, y], i) => {
      const [[fromX, fromY], [toX, toY]] = [points[i - 1] ?? [x, y], points[i + 1] ?? [x, y]];
      const reach = (side * (radius + 2)) / (Math.hypot(toX - fromX, toY - fromY) || 1);
      return [x - (toY - fromY) * reach, y + (toX - fromX) * reach];
    }),
  );
  for (const point of [...left, ...right.reverse()]) path.lineTo(...point);
  path.closePath();
}

export function crosses(path, radius, points) {
  const size = Math.max(radius, 6);
  let ahead = 0;
  points.slice(1).forEach(([toX, toY], i) => {
    const [x, y] = points[i];
    const length = Math.hypot(toX - x, toY - y);
    for (; ahead < length; ahead += 3 * size) {
      cross(path, size, [x + ((toX - x) * ahead) / length, y + ((toY - y) * ahead) / length]);
    }
    ahead -= length;
  });
}

export function smallCross(path, radius) {
  cross(path, radius / 2);
}

/** A segment is a bar across its filament. */
export function bar(path, radius, [[x, y], [aheadX, aheadY]]) {
  const reach = radius / Math.hypot(aheadX - x, aheadY - y);
  path.moveTo(x - (aheadY - y) * reach, y + (aheadX - x) * reach);
  path.lineTo(x + (aheadY - y) * reach, y - (aheadX - x) * reach);
}

// Each species has a colour and a polygon, given as [corners, rotation in units of one corner].
const SPECIES_TINTS = ["#5dff8f", "#ff7ad9", "#ffffff", "#ffa53d", "#a996ff"];
const SPECIES_SHAPES = [[3, 0], [4, 0], [6, 0], [3, 0.5], [5, 0], [4, 0.5]];

/** Return a species' colour, its symbol, and the symbol as an SVG path for icons. */
export function lookOfSpecies(i) {
  const [count, turn] = SPECIES_SHAPES[i % SPECIES_SHAPES.length];
  const angles = Array.from({ length: count }, (_, k) => (2 * Math.PI * (k + turn)) / count);
  const cornersAt = (radius, centre = 0) => angles.map((a) => [centre + radius * Math.sin(a), centre - radius * Math.cos(a)]);
  const symbol = (path, radius) => {
    for (const corner of cornersAt(radius + 3)) path.lineTo(...corner);
    path.closePath();
  };
  return { tint: SPECIES_TINTS[i % SPECIES_TINTS.length], symbol, outline: `M${cornersAt(10, 12).join("L")}z` };
}

/** Map a score to one of ten colours, from dark violet through blue to light yellow-green. */
export function tintOfScore(score) {
  const share = Math.min(Math.floor(10 * score), 9) / 9;
  return `oklch(${0.55 + 0.38 * share} 0.2 ${350 - 220 * share})`;
}
