// The unmarked peaks that lie nearest the threshold, for the user to judge.

import { $, colour, fromTemplate } from "./dom.js";
import { addMark, nearest } from "./editing.js";
import { candidates, diameterPx, marks, picks, threshold } from "./micrograph.js";
import { store, update, watch } from "./store.js";
import { centreOn } from "./viewer.js";

const MOST_CARDS = 16;
const CARD_DIAMETERS = 2.6;
const SURE = 0.99;
const CLOSE_UP_PX = 90; // a diameter on the screen
const cards = $("#cards");
let doubts = [];
let holdsFirst = false;

const isUnmarked = ({ points }) => !nearest([...marks().particles, ...marks().mistakes], points[0], 0.5);

/** A peak that a better pick overlaps is doubted only for that, so it is left out. */
function leastSure(kept) {
  const margin = ({ score }) => Math.abs(score - threshold());
  const chosen = [...kept];
  for (const peak of candidates().toSorted((a, b) => margin(a) - margin(b))) {
    if (chosen.length === MOST_CARDS) break;
    if (peak.score > Math.max(SURE, threshold())) continue;
    const others = [...chosen, ...picks().filter(({ score }) => score > peak.score)];
    if (isUnmarked(peak) && !nearest(others.map(({ points }) => points), peak.points[0], 0.6)) chosen.push(peak);
  }
  return chosen;
}

function card({ points, score }) {
  const element = fromTemplate("doubt");
  const canvas = $("canvas", element);
  const context = canvas.getContext("2d");
  const { bitmap, stepPx } = store.picture;
  const side = (CARD_DIAMETERS * diameterPx()) / stepPx;
  const [left, top] = points[0].map((stored) => (stored + 0.5) / stepPx - side / 2);
  context.drawImage(bitmap, left, top, side, side, 0, 0, canvas.width, canvas.height);
  const half = canvas.width / 2;
  Object.assign(context, { strokeStyle: colour("picks"), lineWidth: 2.5 });
  context.setLineDash([8, 8]);
  context.arc(half, half, (1.3 * canvas.width) / CARD_DIAMETERS / 2, 0, 2 * Math.PI);
  context.stroke();
  $(".score", element).textContent = score.toFixed(2);
  canvas.onclick = () => centreOn(points[0], CLOSE_UP_PX / diameterPx());
  element.onpointerenter = () => update({ highlight: points });
  for (const kind of ["particles", "mistakes"]) $(`button.${kind}`, element).onclick = () => addMark(kind, points);
  return element;
}

export function answerFirst(kind) {
  const first = doubts.find(isUnmarked);
  if (!first || !store.picture) return;
  holdsFirst = true;
  addMark(kind, first.points);
}

/** A new model must not swap the card that the user is about to answer. */
function draw(picture) {
  if (!picture) [doubts, holdsFirst] = [[], false];
  const nHeld = cards.matches(":hover") ? MOST_CARDS : Number(holdsFirst);
  if (picture) doubts = leastSure(doubts.filter(isUnmarked).slice(0, nHeld));
  cards.replaceChildren(...doubts.map(card));
  cards.dataset.empty = picture && store.peaks ? "The model is sure of everything here. Try another micrograph." : "";
}

// The cards rest while a slider moves, so that the picks keep up with it.
watch(
  () => [store.picture, store.peaks, marks(), store.state?.threshold],
  draw,
);
watch(
  () => [store.number],
  () => ([doubts, holdsFirst] = [[], false]),
);
cards.onpointerleave = () => update({ highlight: null });
