// Lists the micrographs in a sidebar, a table or a grid.
// Only the visible rows are in the DOM, so long lists stay fast.

import { $, clamp, fromTemplate } from "./dom.js";
import { fetchAhead, show } from "./micrograph.js";
import { prefer } from "./preferences.js";
import { COLUMNS, folderLabels, listed, markCounts, nRows } from "./rows.js";
import { store, update, watch } from "./store.js";
import { thumbnailOf, wantThumbnails } from "./thumbnails.js";

const ROW_PX = 30;
const TILE_PX = { width: 170, caption: 44 };
const list = $("#list");
const rows = $("#rows");
let anchor = null; // where a range of selected rows starts

export const showsDataSet = () => store.preferences.view === "dataset";
const showsGrid = () => showsDataSet() && store.preferences.layout === "grid";
const placeOf = (number) => listed().findIndex((row) => row.number === number);

function layout() {
  if (!showsGrid()) return { across: 1, height: ROW_PX };
  const across = Math.max(1, Math.floor(list.clientWidth / TILE_PX.width));
  return { across, height: Math.round((0.8 * list.clientWidth) / across) + TILE_PX.caption };
}

export function open(number) {
  show(number);
  prefer({ view: "micrograph" });
}

export const selectAll = () => update({ selected: new Set(listed().map(({ number }) => number)) });

function select(number, { shiftKey, ctrlKey, metaKey }) {
  const selected = new Set(ctrlKey || metaKey ? store.selected : []);
  if (!shiftKey || placeOf(anchor) < 0) anchor = shiftKey && placeOf(store.number) >= 0 ? store.number : number;
  const [first, last] = [placeOf(anchor), placeOf(number)].sort((a, b) => a - b);
  if (shiftKey || !selected.delete(number)) for (const row of listed().slice(first, last + 1)) selected.add(row.number);
  update({ selected });
  show(number);
}

/** Go to the next or previous listed micrograph. In a grid, `isVertical` moves by a whole row. */
export function step(by, shiftKey, isVertical) {
  const place = placeOf(store.number);
  const next = listed()[place < 0 ? 0 : place + by * (isVertical ? layout().across : 1)];
  if (next && showsDataSet()) select(next.number, { shiftKey });
  else if (next) show(next.number);
}

function fill(element, row, place, { across, height }) {
  const [top, left] = [`${Math.floor(place / across) * height}px`, `${(100 * (place % across)) / across}%`];
  Object.assign(element.style, { top, left, width: `${100 / across}%`, height: `${height}px` });
  Object.assign(element.dataset, { number: row.number, verdict: row.error ? "unusable" : row.verdict, file: row.file });
  element.title = [row.name, row.error, row.dropped && `Dropped: ${row.dropped}`].filter(Boolean).join("\n");
  element.ariaCurrent = String(row.number === store.number);
  element.ariaSelected = String(store.selected.has(row.number));
  element.classList.toggle("is-dropped", Boolean(row.dropped));
  element.classList.toggle("is-counted", row.is_counted);
  $(".folder bdi", element).textContent = folderLabels().get(row.folder);
  $(".base bdi", element).textContent = row.name.slice(row.folder.length);
  for (const cell of element.querySelectorAll("[data-column]")) cell.textContent = COLUMNS[cell.dataset.column].text(row) || "";
  for (const kind of ["particles", "mistakes"]) {
    $(`span.${kind}`, element).hidden = !markCounts(row.number)[kind];
    $(`span.${kind} b`, element).textContent = markCounts(row.number)[kind] ?? "";
  }
  const [image, url] = [$("img", element), showsGrid() && thumbnailOf(row)];
  if (!url) image.removeAttribute("src");
  else if (image.src !== url) image.src = url;
}

function draw() {
  const { across, height } = layout();
  rows.style.height = `${Math.ceil(listed().length / across) * height}px`;
  const first = Math.floor(list.scrollTop / height) * across;
  const inSight = listed().slice(first, first + (Math.ceil(list.clientHeight / height) + 1) * across);
  while (rows.children.length > inSight.length) rows.lastChild.remove();
  while (rows.children.length < inSight.length) rows.append(fromTemplate("row"));
  inSight.forEach((row, i) => fill(rows.children[i], row, first + i, { across, height }));
  wantThumbnails(showsGrid() ? inSight : [], draw);
}

watch(
  () => [showsDataSet(), showsGrid()],
  (isDataSet, isGrid) => {
    document.body.classList.toggle("dataset", isDataSet);
    $("nav").className = isGrid ? "grid" : isDataSet ? "table" : "narrow";
  },
);

watch(() => [listed(), store.number, store.selected, store.state?.marks.changes, showsGrid()], draw);

watch(
  () => [store.number, store.rows.length > 0, showsDataSet(), showsGrid()],
  (number) => {
    const { across, height } = layout();
    const top = Math.floor(placeOf(number) / across) * height;
    if (top >= 0) list.scrollTop = clamp(list.scrollTop, top + height - list.clientHeight, top);
  },
);

watch(
  () => [listed(), store.number, showsDataSet()],
  (shown, number, isDataSet) => {
    const [place, count] = [placeOf(number) + 1, shown.length].map((n) => n.toLocaleString("en"));
    const all = nRows();
    const ofAll = shown.length < all ? `${count} of ${all.toLocaleString("en")} shown` : count;
    $("#position").textContent = !all ? "" : isDataSet || place === "0" ? ofAll : `${place} of ${count}`;
    if (all && !store.rows[number]) show((shown[0] ?? store.rows.find(Boolean)).number);
  },
);

watch(
  () => [store.picture, Boolean(store.peaks)],
  () => showsDataSet() || fetchAhead(listed()[placeOf(store.number) + 1]?.number),
);

watch(
  () => [store.preferences.sortBy, store.preferences.isDescending],
  (sortBy, isDescending) => {
    for (const head of $("#heads").children) {
      head.ariaSort = head.value === sortBy ? (isDescending ? "descending" : "ascending") : null;
    }
  },
);

const numberAt = ({ target }) => Number(target.closest(".row")?.dataset.number);
rows.onclick = (event) => {
  if (Number.isNaN(numberAt(event))) return;
  if (showsDataSet()) select(numberAt(event), event);
  else show(numberAt(event));
};
rows.ondblclick = (event) => Number.isNaN(numberAt(event)) || open(numberAt(event));
$("#heads").onclick = ({ target }) => {
  const { sortBy, isDescending } = store.preferences;
  if (target.value) prefer({ sortBy: target.value, isDescending: target.value === sortBy && !isDescending });
  list.scrollTop = 0;
};
list.onscroll = draw;
new ResizeObserver(draw).observe(list);
for (const id of ["search", "range-from", "range-to"]) $(`#${id}`).oninput = () => update({});
$("#search").addEventListener("keydown", ({ key }) => {
  if (key === "Enter" && listed().length) show(listed()[0].number);
});
$("#select-all").onclick = selectAll;
