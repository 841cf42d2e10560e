// Thumbnails of the visible tiles. Only a few are fetched at once, so they do not delay saving.

import { Refusal, request } from "./server.js";

const AT_ONCE = 2;
const KEPT = 600;
const urls = new Map();
let wanted = [];
let nOut = 0;

const pathOf = ({ number, stamp }) => `micrographs/${number}/thumbnail?stamp=${stamp}`;

/** Return a thumbnail's URL. It is falsy while the thumbnail loads, or if loading failed. */
export const thumbnailOf = (row) => urls.get(pathOf(row));

export function wantThumbnails(rows, onArrival) {
  wanted = rows.map(pathOf);
  while (nOut < AT_ONCE && wanted.some((path) => !urls.has(path))) fetchNext(onArrival);
}

async function fetchNext(onArrival) {
  const path = wanted.find((one) => !urls.has(one));
  urls.set(path, "");
  nOut += 1;
  try {
    urls.set(path, URL.createObjectURL((await request(path)).body));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error; // its row gives the reason
  } finally {
    nOut -= 1;
  }
  if (urls.size > KEPT) {
    const oldest = [...urls.keys()].find((one) => !wanted.includes(one));
    URL.revokeObjectURL(urls.get(oldest));
    urls.delete(oldest);
  }
  onArrival();
}
