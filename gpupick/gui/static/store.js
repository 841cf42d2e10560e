// All that a tab knows. Views watch parts of it, and run at most once a frame.

export const store = {
  state: null, // the server's, of the whole data set
  rows: [], // by a micrograph's number, with holes where one is gone
  offline: false,
  message: null, // { text, isFault }: what came of the last change
  preferences: {}, // how things are shown; see preferences.js

  number: null, // the micrograph in view, and what has arrived of it
  visit: 0, // tells a return to the same micrograph, which has to be fetched again
  header: null,
  picture: null,
  peaks: null,
  peaksKey: "",
  saved: null,
  fault: "",
  peaksFault: "",

  unsaved: [], // acts that are shown already, and on their way to the server
  done: [], // this tab's acts, which it can undo
  undone: [],
  threshold: null, // these two stand in for the server's while they are being moved
  diameter: null,
  modelDiameter: null,

  tool: "particles",
  bare: false,
  view: { x: 0, y: 0, zoom: 1 }, // on the screen, stored point p is at (x, y) + zoom * (p + 0.5)
  pointer: null, // in stored pixels
  usesKeys: false,
  stroke: null, // what is being painted
  draft: null, // the points so far of a filament that is being drawn
  moved: null, // a filament, one of whose points is being dragged
  highlight: null,
  doubted: null, // a pick whose answer was undone
  selected: new Set(), // micrographs, in the table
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

/** Return a function that computes from the inputs, but only when one of them has changed. */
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
