// Rejecting and accepting micrographs.

import { $, counted } from "./dom.js";
import { act } from "./history.js";
import { areRowsCurrent, filtered } from "./rows.js";
import { derived, store, update, watch } from "./store.js";

/** The selected micrographs, without those that a filter hides. */
const chosen = derived(
  () => [filtered(), store.selected],
  (rows, selected) => (selected.size ? rows.map(({ number }) => number).filter((number) => selected.has(number)) : []),
);

// The rows follow a choice with a delay, and a second key press must already undo the first.
const recentChoices = new Map();
watch(
  () => [areRowsCurrent(), store.undone.length, store.state],
  (isCurrent, nUndone) => (isCurrent || nUndone) && recentChoices.clear(),
);

const isDropped = ({ number, dropped }) => !(recentChoices.get(number) ?? !dropped);

/** `accept` is true, false, or null to let the verdicts decide. */
export async function curate(accept, numbers = chosen()) {
  const isFirst = !store.state?.survey.rules;
  for (const number of numbers) recentChoices.set(number, accept);
  if (!numbers.length || !(await act({ type: "curate", numbers, accept })) || accept === null) return;
  const also = isFirst ? " From now on, those with a bad verdict are dropped too, unless you accept them." : "";
  update({ message: { text: `${accept ? "Accepted" : "Rejected"} ${counted(numbers.length, "micrograph")}.${also}` } });
}

export function toggleRejected() {
  const row = store.rows[store.number];
  if (row) curate(isDropped(row), [row.number]);
}

watch(
  () => [chosen().length],
  (count) => {
    $("#n-selected").value = count ? `${count.toLocaleString("en")} selected` : "";
    for (const id of ["reject", "accept", "by-verdict"]) $(`#${id}`).disabled = !count;
  },
);

watch(
  () => [store.rows[store.number], recentChoices.get(store.number)],
  (row) => {
    $("#reject-this").hidden = !row;
    $("#reject-this span").textContent = row && isDropped(row) ? "Accept micrograph" : "Reject micrograph";
    const dropped = row?.dropped && (row.dropped === "rejected" ? "rejected" : "dropped");
    $("#verdict").textContent = [row?.verdict !== "good" && row?.verdict, dropped].filter(Boolean).join(", ");
  },
);

watch(
  () => [store.state?.survey.rules?.join(", ")],
  (rules) => ($("#rules").textContent = rules ? `The folder's rules keep only ${rules}.` : ""),
);

$("#reject").onclick = () => curate(false);
$("#accept").onclick = () => curate(true);
$("#by-verdict").onclick = () => curate(null);
$("#reject-this").onclick = toggleRejected;
