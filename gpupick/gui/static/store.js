// The tab's state. Watchers run at most once a frame, so they miss a change that is reverted within one.

export const store = {
  state: null, // the server's state of the whole data set
  rows: [], // indexed by micrograph number, with holes for removed ones
  offline: false,
  message: null, // { text, isFault }: the outcome of the last change
  preferences: {}, // how things are shown; see preferences.js

  number: null, // the micrograph in view; the fields below are null until they are loaded
  visit: 0, // counts changes of micrograph, so that returning to one fetches it again
  header: null,
  picture: null,
  peaks: null,
  peaksKey: "",
  saved: null,
  fault: "",
  peaksFault: "",

  unsaved: [], // acts that are shown, but not yet confirmed by the server
  done: [], // this tab's acts, which it can undo
  undone: [],
  threshold: null, // this and `diameter` override the server's values until they are saved
  diameter: null,
  modelDiameter: null,

  tool: "particles",
  bare: false,
  view: { x: 0, y: 0, zoom: 1 }, // on the screen, stored point p is at (x, y) + zoom * (p + 0.5)
  pointer: null, // in stored pixels
  usesKeys: false,
  stroke: null, // the brush stroke in progress
  draft: null, // the points of the filament being drawn
  moved: null, // the filament whose point is being dragged
  highlight: null,
  doubted: null, // a pick whose answer was undone
  selected: new Set(), // numbers of the micrographs selected in the table
};

const watchers = [];
let isScheduled = false;

export function update(changes) {
  Object.assign(store, changes);
  if (!isScheduled) requestAnimationFrame(runWatchers);
  isScheduled = true;
}

function runWatchers() {
  isScheduled = false;
  for (const watcher of watchers) watcher();
}

/** Memoize `compute`: the returned function reruns it only when an input has changed. */
export function derived(inputs, compute) {
  let last, result;
  return () => {
    const now = inputs();
    if (!last || now.some((value, i) => !Object.is(value, last[i]))) {
      last = now;
      result = compute(...now);
    }
    return result;
  };
}

export const afterUpdates = (act) => watchers.push(act);

export const watch = (inputs, act) => afterUpdates(derived(inputs, act));
