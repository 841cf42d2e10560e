// The data set's rows: fetched as they change, and filtered and sorted as the user asks.

import { $ } from "./dom.js";
import { get, keepFetching } from "./server.js";
import { derived, store, update } from "./store.js";

const SHORT_FOLDER_LETTERS = 12;
let version = 0;

/** Return whether the rows show every act of this tab. */
export const areRowsCurrent = () =>
  !store.unsaved.length && store.state?.survey.plan === store.state?.plan && store.state?.survey.version <= version;

keepFetching(
  () => [store.state?.survey.version],
  async () => {
    if (!(store.state?.survey.version > version)) return;
    const answer = await get(`micrographs?after=${version}`);
    const rows = store.rows.slice();
    for (const [number, values] of answer.rows) {
      if (!values) delete rows[number];
      else rows[number] = rowOf(number, answer.columns, values);
    }
    version = answer.version;
    update({ rows });
  },
);

function rowOf(number, columns, values) {
  const row = { number };
  columns.forEach((column, i) => (row[column] = values[i]));
  row.lowerName = row.name.toLowerCase();
  row.folder = row.name.slice(0, row.name.lastIndexOf("/") + 1);
  return row;
}

export const markCounts = (number) => store.state?.marks.counts[number] ?? {};

const VERDICTS = ["good", "empty", "contaminated", "crystalline", "film"];

/** `of` returns the value to sort and plot by, or null. `text` returns the cell's text. */
export const COLUMNS = {
  name: { of: (row) => row.name },
  number: { of: (row) => row.number + 1 },
  picks: { of: (row) => row.picks, text: (row) => row.picks?.toLocaleString("en") },
  verdict: {
    of: (row) => (row.verdict ? VERDICTS.indexOf(row.verdict) : null),
    text: (row) => (row.error ? "unusable" : row.verdict),
    ticks: VERDICTS,
  },
  masked: { of: (row) => row.masked && 100 * row.masked, text: (row) => row.masked !== null && `${(100 * row.masked).toFixed(0)}%` },
  defocus: { of: (row) => row.defocus, text: (row) => row.defocus?.toFixed(2) },
  fit: { of: (row) => row.fit, text: (row) => row.fit?.toFixed(1) },
  dropped: { of: (row) => row.dropped, text: (row) => (row.dropped && row.dropped !== "rejected" ? `no: ${row.dropped}` : row.dropped || "yes") },
  file: { of: (row) => row.file, text: (row) => ({ missing: "not written" })[row.file] ?? row.file },
};

const FILTERS = {
  all: () => true,
  marked: ({ number }) => store.state?.marks.counts[number],
  bad: (row) => row.error || (row.verdict && row.verdict !== "good"),
  dropped: (row) => row.dropped,
  edited: (row) => row.file === "edited",
};

/** Rows without a value come last in both directions. */
const sorted = derived(
  () => [store.rows, store.preferences.sortBy, store.preferences.isDescending],
  (rows, column, isDescending) => {
    const [values, sign] = [rows.map(COLUMNS[column].of), isDescending ? -1 : 1];
    const numbers = rows.map(({ number }) => number).filter((number) => values[number] !== null);
    numbers.sort((a, b) => (values[a] < values[b] ? -sign : values[a] > values[b] ? sign : 0));
    return numbers.map((number) => rows[number]).concat(rows.filter(({ number }) => values[number] === null));
  },
);

/** The rows that match the search, the filter and the range, in order of number. */
export const filtered = derived(
  () => [
    ...[store.rows, $("#search").value.trim().toLowerCase(), store.preferences.filter, store.preferences.rangeOf],
    ...[$("#range-from").valueAsNumber, $("#range-to").valueAsNumber, store.preferences.filter === "marked" && store.state?.marks.changes],
  ],
  (rows, text, filter, column, from, to) => {
    const isInRange = (value) => value !== null && !(value < from) && !(value > to);
    const hasRange = !Number.isNaN(from) || !Number.isNaN(to);
    return rows.filter((row) => FILTERS[filter](row) && row.lowerName.includes(text) && (!hasRange || isInRange(COLUMNS[column].of(row))));
  },
);

export const listed = derived(
  () => [sorted(), filtered()],
  (rows, left) => {
    if (left.length === rows.length) return rows;
    const isLeft = new Uint8Array(store.rows.length);
    for (const { number } of left) isLeft[number] = 1;
    return rows.filter(({ number }) => isLeft[number]);
  },
);

export const nRows = () => sorted().length;

/** A long folder name is shortened to the words that the fewest other folders share. */
export const folderLabels = derived(
  () => [store.rows],
  (rows) => {
    const folders = [...new Set(rows.filter(Boolean).map(({ folder }) => folder))];
    const wordsOf = (folder) => folder.split(/(?<=[/_\-. ])/);
    const counts = new Map();
    for (const word of folders.flatMap((folder) => [...new Set(wordsOf(folder))])) counts.set(word, (counts.get(word) ?? 0) + 1);
    const shortened = (words) => {
      const fewest = Math.min(...words.map((word) => counts.get(word)));
      return words.map((word) => (counts.get(word) > fewest ? "…" : word)).join("").replace(/…+/g, "…").replace(/…$/, "…/");
    };
    const label = (folder) => (folder.length > SHORT_FOLDER_LETTERS ? shortened(wordsOf(folder)) : folder);
    return new Map(folders.map((folder) => [folder, folders.length > 1 ? label(folder) : ""]));
  },
);
