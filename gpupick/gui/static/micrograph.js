// Fetches what belongs to the micrograph in view, and derives its picks and marks.

import { OF_FILAMENTS } from "./dom.js";
import { Refusal, get, keepFetching, request } from "./server.js";
import { derived, store, update } from "./store.js";

const GUESSED_DIAMETERS_ACROSS = 30;
const KEPT_PICTURES = 4;
const LOW_PASS_DIAMETERS = OF_FILAMENTS ? 0.7 : 0.55; // filaments are long, so they stay visible with more blur

/** Each is called before another micrograph comes into view. */
export const beforeLeaving = [];

export function show(number) {
  if (number === store.number) return;
  for (const finish of beforeLeaving) finish();
  history.replaceState(null, "", `#${number + 1}`);
  const nothing = { header: null, picture: null, peaks: null, saved: null, stroke: null, moved: null };
  update({ number, visit: store.visit + 1, ...nothing, peaksKey: "", fault: "", peaksFault: "", highlight: null, doubted: null });
}

export const threshold = () =>
  store.threshold ?? store.state?.threshold ?? store.peaks?.threshold ?? store.state?.ownThreshold ?? undefined;

export const lengthOf = (px) =>
  store.header.pixelSize ? { angstrom: px * store.header.pixelSize } : { px };

const inPixels = (length) => length?.px || length?.angstrom / store.header.pixelSize;

/** The saved diameter, or else the model's, or else a guess. */
function settledDiameterPx() {
  const { width, height } = store.header;
  const known = [store.state?.diameter, store.modelDiameter].map(inPixels).find(Number.isFinite);
  return known ?? Math.max(width, height) / GUESSED_DIAMETERS_ACROSS;
}

export const diameterPx = () => (store.diameter ? inPixels(store.diameter) : settledDiameterPx());

/** The default is rounded to steps, so a small change of diameter needs no new picture. */
export function lowPassPx() {
  if (!store.header) return null;
  const { lowPass } = store.preferences;
  const usual = 2 ** (Math.round(4 * Math.log2(settledDiameterPx() * LOW_PASS_DIAMETERS)) / 4);
  const px = lowPass ? lowPass / (store.header.pixelSize ?? 1) : usual;
  return Number(Math.min(px, store.header.width / 8).toPrecision(3));
}

const NONE = [];

/** The peaks or traced filaments with the marks applied, before thresholding, as { points, score }. */
export const candidates = () => store.peaks?.candidates ?? NONE;

export const picks = derived(
  () => [candidates(), threshold()],
  (all, least) => all.filter(({ score }) => score >= least),
);

/** The marks by their kind, with the changes that are not saved yet. */
export const marks = derived(
  () => [store.saved, store.unsaved, store.number],
  (saved, unsaved, shown) => {
    const changes = unsaved.filter(({ number }) => number === shown);
    const kinds = new Set([saved?.marks, ...changes.map(({ add }) => add)].flatMap((own) => Object.keys(own ?? {})));
    const ofKind = (kind) => {
      const byPlace = new Map(saved?.marks[kind]?.map((mark) => [String(mark), mark]));
      for (const { add, remove } of changes) {
        for (const mark of remove?.[kind] ?? []) byPlace.delete(String(mark));
        for (const mark of add?.[kind] ?? []) byPlace.set(String(mark), mark);
      }
      return [kind, [...byPlace.values()]];
    };
    return Object.fromEntries([...kinds].map(ofKind));
  },
);

export const marksOf = (kind) => marks()[kind] ?? NONE;

export async function withImage(answer, key) {
  if (!answer?.[key]) return answer;
  const image = new Image();
  await new Promise((resolve) => Object.assign(image, { onload: resolve, onerror: resolve, src: answer[key] }));
  return { ...answer, [key]: image };
}

export function takeMarks(number, saved) {
  if (number === store.number && saved.changes >= (store.saved?.changes ?? 0)) update({ saved });
}

/** Refetch one part of the micrograph in view when its inputs change. Errors go to `store[faultName]`. */
function keepPart(inputs, fetchFor, take, faultName = "fault") {
  keepFetching(
    () => [store.visit, ...inputs()],
    async () => {
      const { number, visit } = store;
      try {
        const answer = number !== null && (await fetchFor(number));
        if (answer && visit === store.visit) take(answer, number);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        if (visit === store.visit) update({ [faultName]: error.message, peaks: null });
      }
    },
  );
}

const pictures = new Map();

/** `stamp` changes with the file. */
function fetchPicture(number, stamp) {
  const lowPass = lowPassPx();
  const path = `micrographs/${number}/picture?lowPass=${lowPass}&stamp=${stamp}`;
  if (!pictures.has(path)) {
    const picture = request(path).then(async ({ response, body }) => ({
      bitmap: await createImageBitmap(body),
      stepPx: Number(response.headers.get("X-Step")),
      lowPass,
    }));
    picture.catch(() => pictures.delete(path));
    pictures.set(path, picture);
    if (pictures.size > KEPT_PICTURES) pictures.delete(pictures.keys().next().value);
  }
  return pictures.get(path);
}

/** Prefetch another micrograph's picture, once this one has loaded. */
export function fetchAhead(number) {
  if (store.picture && store.peaks && store.rows[number]) fetchPicture(number, store.rows[number].stamp);
}

keepPart(
  () => [store.rows[store.number]?.stamp, store.state?.pixelSize],
  (number) => get(`micrographs/${number}`),
  (header) => {
    if (JSON.stringify(header) === JSON.stringify(store.header) && !store.fault) return;
    update({ header, fault: "", ...(header.stamp !== store.header?.stamp && { picture: null, peaks: null }) });
  },
);
keepPart(
  () => [store.header, lowPassPx()],
  (number) => store.header && fetchPicture(number, store.header.stamp),
  (picture) => update({ picture }),
);
keepPart(
  () => [store.state?.marks.changes],
  async (number) => {
    const isBehind = !store.saved || store.saved.changes < store.state?.marks.changes;
    return isBehind && withImage(await get(`micrographs/${number}/marks`), "paint");
  },
  (saved, number) => takeMarks(number, saved),
);
keepPart(
  () => [store.header, store.state?.peaksKey],
  async (number) => store.header && withImage(await get(`micrographs/${number}/peaks`), "mask"),
  (peaks) => {
    const modelDiameter = store.header && peaks.diameter ? lengthOf(peaks.diameter) : store.modelDiameter;
    update({ peaks: peaks.candidates && peaks, peaksKey: peaks.key, peaksFault: "", modelDiameter });
  },
  "peaksFault",
);
