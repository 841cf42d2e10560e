// Fetches what belongs to the micrograph in view, and derives its picks and marks.

import { OF_FILAMENTS, clamp } from "./dom.js";
import { Refusal, get, request } from "./server.js";
import { derived, store, update, watch } from "./store.js";

const GUESSED_DIAMETERS_ACROSS = 30;
const KEPT_PICTURES = 4;
const SMOOTHED_DIAMETERS = OF_FILAMENTS ? 2 : 1; // a filament's length makes up for more blur

export function show(number) {
  number = clamp(number, 0, store.listing.names.length - 1);
  if (number === store.number) return;
  history.replaceState(null, "", `#${number + 1}`);
  const nothing = { header: null, picture: null, peaks: null, saved: null };
  update({ number, ...nothing, fault: "", peaksFault: "", stroke: null, draft: null, highlight: null });
}

export const threshold = () => store.threshold ?? store.state?.threshold ?? store.peaks?.threshold;

export const lengthOf = (px) =>
  store.header.pixelSize ? { angstrom: px * store.header.pixelSize } : { px };

const inPixels = (length) => length?.px || length?.angstrom / store.header.pixelSize;

/** The diameter that is in force, or else the model's, or else a guess. */
function settledDiameterPx() {
  const { width, height } = store.header;
  const known = [store.state?.diameter, store.modelDiameter].map(inPixels).find(Number.isFinite);
  return known ?? Math.max(width, height) / GUESSED_DIAMETERS_ACROSS;
}

export const diameterPx = () => (store.diameter ? inPixels(store.diameter) : settledDiameterPx());

const NONE = [];

/** Every peak or traced filament that the marks leave, and the marked ones, as { points, score }. */
export const candidates = () => store.peaks?.candidates ?? NONE;

export const picks = derived(
  () => [candidates(), threshold()],
  (all, least) => all.filter(({ score }) => score >= least),
);

/** The marks of each kind, with the changes that are not saved yet. */
export const marks = derived(
  () => [store.saved, store.unsaved, store.number],
  (saved, unsaved, shown) => {
    const changes = unsaved.filter(({ number }) => number === shown);
    const ofKind = (kind) => {
      const byPlace = new Map(saved?.[kind].map((mark) => [String(mark), mark]));
      for (const { add, remove } of changes) {
        for (const mark of remove?.[kind] ?? []) byPlace.delete(String(mark));
        for (const mark of add?.[kind] ?? []) byPlace.set(String(mark), mark);
      }
      return [...byPlace.values()];
    };
    return { particles: ofKind("particles"), mistakes: ofKind("mistakes") };
  },
);

export async function withImage(answer, key) {
  if (!answer?.[key]) return answer;
  const image = Object.assign(new Image(), { src: answer[key] });
  await image.decode();
  return { ...answer, [key]: image };
}

export function takeMarks(saved) {
  if (saved.changes >= (store.saved?.changes ?? 0)) update({ saved });
}

function takeFault(fault) {
  const errors = { ...store.listing.errors, [store.number]: fault };
  update({ fault, listing: { ...store.listing, errors } });
}

/** Fetch whenever the inputs change. One request is out at a time, so browsing builds no queue. */
function keepFetched(inputs, fetchFor, take, takeRefusal = takeFault) {
  let isOut = false;
  let isDue = false;
  watch(
    () => [store.number, store.offline, ...inputs()],
    async () => {
      isDue = true;
      if (isOut) return;
      for (isOut = true; isDue && store.number !== null; ) {
        isDue = false;
        const { number } = store;
        try {
          const answer = await fetchFor(number);
          if (answer && number === store.number) take(answer);
        } catch (error) {
          if (error instanceof Refusal && number === store.number) takeRefusal(error.message);
        }
      }
      isOut = false;
    },
  );
}

const pictures = new Map();

function fetchPicture(number) {
  const path = `micrographs/${number}/picture?detail=${detailPx()}`;
  if (!pictures.has(path)) {
    const picture = request(path).then(async (response) => ({
      bitmap: await createImageBitmap(await response.blob()),
      stepPx: Number(response.headers.get("X-Step")),
    }));
    picture.catch(() => pictures.delete(path));
    pictures.set(path, picture);
    if (pictures.size > KEPT_PICTURES) pictures.delete(pictures.keys().next().value);
  }
  return pictures.get(path);
}

/** It goes in steps, so that a small change of the diameter needs no new picture. */
function detailPx() {
  if (!store.header) return null;
  const exact = settledDiameterPx() * SMOOTHED_DIAMETERS * store.smoothing;
  return Math.ceil(2 ** (Math.round(3 * Math.log2(exact)) / 3));
}

keepFetched(
  () => [],
  (number) => get(`micrographs/${number}`),
  (header) => update({ header }),
);
keepFetched(
  () => [store.header, detailPx()],
  (number) => store.header && fetchPicture(number),
  (picture) => update({ picture }),
);
keepFetched(
  () => [store.state?.marks.changes],
  async (number) => withImage(await get(`micrographs/${number}/marks`), "paint"),
  takeMarks,
);
keepFetched(
  () => [store.header, store.state?.peaksKey],
  async (number) => store.header && withImage(await get(`micrographs/${number}/peaks`), "mask"),
  (peaks) => {
    const modelDiameter = store.header ? lengthOf(peaks.diameter) : store.modelDiameter;
    update({ peaks, peaksFault: "", modelDiameter });
  },
  (peaksFault) => update({ peaks: null, peaksFault }),
);

// Once all is here, the next picture is fetched ahead.
watch(
  () => [store.picture, Boolean(store.peaks)],
  (picture, hasPeaks) => {
    if (picture && hasPeaks && store.number + 1 < store.listing.names.length) fetchPicture(store.number + 1);
  },
);
