// The list of micrographs. Only the rows in sight exist, so that its length does not matter.

import { $, clamp, fromTemplate } from "./dom.js";
import { show } from "./micrograph.js";
import { derived, store, update, watch } from "./store.js";

const ROW_PX = 30;
const list = $("#list");
const rows = $("#rows");
const filter = () => $("#filters :checked").value;

/** The numbers of the micrographs that the search and the filter leave. */
const listed = derived(
  () => [store.listing, $("#search").value.trim().toLowerCase(), filter(), filter() === "marked" && store.state?.marks],
  ({ names, errors }, text, which, marks) => {
    const fits = {
      all: () => true,
      marked: (number) => marks?.particles[number] || marks?.mistakes[number],
      bad: (number) => errors[number],
    }[which];
    return [...names.keys()].filter((number) => fits(number) && names[number].toLowerCase().includes(text));
  },
);

/** Go to the next or the previous of those listed. */
export function step(by) {
  const next = by > 0 ? listed().find((n) => n > store.number) : listed().findLast((n) => n < store.number);
  if (next !== undefined) show(next);
}

function fill(row, number, place) {
  const { names, picks, errors } = store.listing;
  const { particles, mistakes } = store.state?.marks ?? {};
  row.style.top = `${place * ROW_PX}px`;
  row.title = $("bdi", row).textContent = names[number];
  row.ariaCurrent = String(number === store.number);
  row.onclick = () => {
    show(number);
    $("#viewer").focus();
  };
  for (const [kind, counts] of Object.entries({ particles, mistakes, picks })) {
    $(`span.${kind}`, row).hidden = counts?.[number] === undefined;
    $(`span.${kind} b`, row).textContent = counts?.[number];
  }
  $(".bad", row).hidden = !errors[number];
}

function draw() {
  rows.style.height = `${listed().length * ROW_PX}px`;
  const first = Math.floor(list.scrollTop / ROW_PX);
  const inSight = listed().slice(first, first + Math.ceil(list.clientHeight / ROW_PX) + 1);
  while (rows.children.length > inSight.length) rows.lastChild.remove();
  while (rows.children.length < inSight.length) rows.append(fromTemplate("row"));
  inSight.forEach((number, i) => fill(rows.children[i], number, first + i));
}

watch(() => [listed(), store.number, store.state?.marks.changes], draw);

watch(
  () => [store.number, store.listing.names.length],
  (number, count) => {
    if (number === null) return;
    $("#position").textContent = `${(number + 1).toLocaleString("en")} of ${count.toLocaleString("en")}`;
    const top = listed().indexOf(number) * ROW_PX;
    if (top >= 0) list.scrollTop = clamp(list.scrollTop, top + ROW_PX - list.clientHeight, top);
  },
);

list.onscroll = draw;
new ResizeObserver(draw).observe(list);
$("#search").oninput = $("#filters").onchange = () => update({});
$("#search").onkeydown = ({ key }) => key === "Enter" && rows.firstChild?.click();
