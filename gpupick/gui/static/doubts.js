// The unmarked peaks that lie nearest the threshold, for the user to judge.

import { $, OF_FILAMENTS, colour, fromTemplate } from "./dom.js";
import { nearest, pointsOf } from "./geometry.js";
import { addMark, clickable } from "./marking.js";
import { candidates, diameterPx, marks, picks, threshold } from "./micrograph.js";
import { store, update, watch } from "./store.js";
import { circle, rails } from "./symbols.js";
import { centreOn } from "./viewer.js";

const CARD_PX = 122; // with the gap to the next
const CARD_DIAMETERS = OF_FILAMENTS ? 8 : 2.6;
const CLOSE_UP_PX = 240; // on-screen size of a card's area after a click on the card
const SURE = 0.95;
const REST_MS = 60;
const cards = $("#cards");
let doubts = new Map(); // the card of each peak
let holdsFirst = false;
let timer;

const isSure = (score, least) => score > SURE && least <= SURE;
const look = () => ["contrast", "brightness", "invert"].map((name) => store.preferences[name]);
const middleOf = ({ points }) => points[points.length >> 1];
const isUnmarked = (peak) => !nearest(clickable(), middleOf(peak), 0.5);
const answer = (kind, peak) => isUnmarked(peak) && addMark(kind, peak.points, { doubted: peak });

/** Extend `kept` to `count` uncertain peaks. Skip those that a better pick overlaps, as that explains their score. */
function leastSure(kept, count) {
  const [chosen, least] = [[...kept], threshold()];
  const margin = ({ score }) => Math.abs(score - least);
  for (const peak of candidates().toSorted((a, b) => margin(a) - margin(b))) {
    if (chosen.length >= count) break;
    if (isSure(peak.score, least) || isSure(1 - peak.score, 1 - least)) continue;
    const others = [...chosen, ...picks().filter(({ score }) => score > peak.score)];
    if (isUnmarked(peak) && !nearest(pointsOf(others), middleOf(peak), 0.6)) chosen.push(peak);
  }
  return chosen;
}

function card(peak) {
  const element = fromTemplate("doubt");
  const canvas = $("canvas", element);
  const context = canvas.getContext("2d");
  const { stepPx } = store.picture;
  const [middle, sidePx] = [middleOf(peak), CARD_DIAMETERS * diameterPx()];
  const [left, top] = middle.map((place) => (place + 0.5 - sidePx / 2) / stepPx);
  context.drawImage($("#picture"), left, top, sidePx / stepPx, sidePx / stepPx, 0, 0, canvas.width, canvas.height);
  const onCard = (point) => point.map((place, axis) => (0.5 + (place - middle[axis]) / sidePx) * canvas.width);
  const [path, radius] = [new Path2D(), (0.65 * canvas.width) / CARD_DIAMETERS];
  if (OF_FILAMENTS) rails(path, radius, peak.points.map(onCard));
  else circle(path, radius, onCard(middle));
  Object.assign(context, { strokeStyle: colour("picks"), lineWidth: 2.5 });
  context.setLineDash([8, 8]);
  context.stroke(path);
  $(".score", element).textContent = peak.score.toFixed(2);
  canvas.onclick = () => centreOn(middle, CLOSE_UP_PX / sidePx);
  element.onpointerenter = () => update({ highlight: middle });
  // Ignore the second click of a double click, which would hit the next card.
  for (const kind of ["particles", "mistakes"]) $(`button.${kind}`, element).onclick = ({ detail }) => detail < 2 && answer(kind, peak);
  return element;
}

/** Return the cards' unmarked peaks. One whose answer was undone comes first. */
function inOrder() {
  const others = [...doubts.keys()].filter((peak) => String(peak.points) !== String(store.doubted?.points));
  return [store.doubted, ...others].filter((peak) => peak && isUnmarked(peak));
}

export function answerFirst(kind) {
  const [first] = store.picture ? inOrder() : [];
  if (!first) return;
  holdsFirst = true;
  answer(kind, first);
}

/** A new model must not swap the card that the user is about to answer. */
function draw() {
  const count = store.picture ? Math.floor((cards.clientHeight + 6) / CARD_PX) : 0;
  const nHeld = cards.matches(":hover") ? count : Math.min(Number(holdsFirst || Boolean(store.doubted)), count);
  const peaks = leastSure(store.picture ? inOrder().slice(0, nHeld) : [], count);
  doubts = new Map(peaks.map((peak) => [peak, doubts.get(peak) ?? card(peak)]));
  const elements = [...doubts.values()];
  if (elements.length !== cards.children.length || elements.some((one, i) => one !== cards.children[i])) {
    cards.replaceChildren(...elements);
  }
  cards.ariaBusy = "false";
  cards.classList.toggle("sure", Boolean(store.picture && store.peaks));
}

// Changing the tool also resets the cards, since a held card's peak may then be masked.
watch(
  () => [store.picture, store.tool, ...look()],
  () => {
    [doubts, holdsFirst] = [new Map(), false];
    cards.replaceChildren();
  },
);

// Debounced, so that marks and picks are drawn first.
function drawSoon() {
  cards.ariaBusy = "true";
  clearTimeout(timer);
  timer = setTimeout(draw, REST_MS);
}

watch(() => [store.picture, store.peaks, marks(), threshold(), store.doubted, store.tool, ...look()], drawSoon);
new ResizeObserver(drawSoon).observe(cards);
cards.onpointerleave = () => update({ highlight: null });
