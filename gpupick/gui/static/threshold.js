// The threshold, with the histogram and the total of the whole data set.

import { $, OF_FILAMENTS, colour, counted, showValue } from "./dom.js";
import { act } from "./history.js";
import { threshold } from "./micrograph.js";
import { store, update, watch } from "./store.js";
import { tintOfScore } from "./symbols.js";

const STEPS = 100;
const STEPS_PER_BAR = 3;
const NOUN = OF_FILAMENTS ? "segment" : "pick";
let nSaves = 0;
let totals; // the last totals are kept until a new model has counted some picks

/** The new value is shown until the server has saved it. */
async function save(value) {
  update({ threshold: value });
  const own = ++nSaves;
  await act({ type: "threshold", value });
  if (own === nSaves && store.threshold === value) update({ threshold: null });
}

$("#threshold").oninput = ({ target }) => update({ threshold: target.valueAsNumber });
$("#threshold").onchange = ({ target }) => save(target.valueAsNumber);
$("#threshold-value").onchange = ({ target }) => target.reportValidity() && save(target.value ? target.valueAsNumber : null);
$("#reset-threshold").onclick = () => save(null);

function drawHistogram(picksFrom, least) {
  const canvas = $("#histogram");
  const context = canvas.getContext("2d");
  const starts = Array.from({ length: Math.floor(STEPS / STEPS_PER_BAR) }, (_, bar) => 1 + bar * STEPS_PER_BAR);
  const counts = starts.map((start, bar) => picksFrom[start] - (picksFrom[starts[bar + 1]] ?? 0));
  const [width, most] = [canvas.width / starts.length, Math.max(...counts, 1)];
  context.clearRect(0, 0, canvas.width, canvas.height);
  counts.forEach((count, bar) => {
    const height = Math.max(2, canvas.height * Math.sqrt(count / most)); // the square root keeps small bars visible
    const score = (starts[bar] + STEPS_PER_BAR / 2) / STEPS;
    const tint = store.preferences.byScore ? tintOfScore(score) : colour("picks");
    context.fillStyle = score >= least ? tint : "#48515f";
    context.fillRect(bar * width + 1, canvas.height - height, width - 3, height);
  });
}

function totalText({ picks, picksFrom, kept, counted: nCounted }, least, isExact) {
  const count = isExact ? picks : picksFrom[Math.round(least * STEPS)];
  const micrographs = counted(kept, "micrograph");
  if (nCounted === kept) return `${counted(count, NOUN)} in ${micrographs}`;
  const estimate = Number(((count * kept) / nCounted).toPrecision(3));
  return `About ${counted(estimate, NOUN)} in ${micrographs}, going by ${nCounted.toLocaleString("en")}`;
}

watch(
  () => [store.state, threshold(), store.threshold, store.preferences.byScore],
  (state, least) => {
    if (state?.survey.counted || state?.survey.kept === 0) totals = state.survey;
    if (!totals) return;
    const isCurrent = totals.plan === state.plan && !state.training.busy;
    drawHistogram(totals.picksFrom, least);
    $("#total").value = least === undefined ? "" : totalText(totals, least, isCurrent && store.threshold === null);
    $("#total").classList.toggle("outdated", !isCurrent);
  },
);

watch(
  () => [threshold(), store.state?.threshold],
  (least, chosen) => {
    $("#threshold").disabled = $("#threshold-value").disabled = least === undefined;
    if (least !== undefined) $("#threshold").value = least;
    showValue($("#threshold-value"), least === undefined ? "" : Number(least.toFixed(3)));
    $("#reset-threshold").hidden = !Number.isFinite(chosen);
  },
);
