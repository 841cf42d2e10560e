// This tab's undoable actions, called acts. Each is shown at once, sent in order, and undone by its id.

import { show, takeMarks, withImage } from "./micrograph.js";
import { complain, post, takeState } from "./server.js";
import { store, update } from "./store.js";

const KEY = `acts ${location.pathname}`;
const UNDO_STEPS = 200;
const MOST_FRAME_MS = 100; // a hidden tab draws no frames

update(JSON.parse(sessionStorage.getItem(KEY)) ?? {});

function remember(done, undone) {
  update({ done: done.slice(-UNDO_STEPS), undone });
  sessionStorage.setItem(KEY, JSON.stringify({ done: store.done, undone }));
}

/** Wait until a change is drawn. Sending it starts a training, which takes every core. */
const drawn = () =>
  new Promise((resolve) => {
    requestAnimationFrame(() => setTimeout(resolve));
    setTimeout(resolve, MOST_FRAME_MS);
  });

let lastSent = Promise.resolve();

/** Send a request after all earlier ones. Return whether the server accepted it. */
export function send(path, body = {}) {
  const change = { ...body };
  update({ unsaved: [...store.unsaved, change], message: null });
  lastSent = Promise.allSettled([lastSent, drawn()]).then(async () => {
    const inView = store.header ? store.number : null;
    try {
      const { state, saved } = await post(path, { ...body, inView });
      if (saved) takeMarks(inView, await withImage(saved, "paint"));
      takeState(state);
      return true;
    } catch (error) {
      complain(error, "Not changed: ");
      return false;
    } finally {
      update({ unsaved: store.unsaved.filter((other) => other !== change) });
    }
  });
  return lastSent;
}

/** Do an act of some `type`. Return its id, or null if it was refused. */
export async function act(body) {
  const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
  const { type, number, content, add, remove, doubted } = body;
  remember([...store.done, { id, was: type, number: content ? number : undefined, add, remove, doubted }], []);
  if (await send("acts", { ...body, id })) return id;
  remember(...[store.done, store.undone].map((acts) => acts.filter((other) => other.id !== id)));
  return null;
}

export const actHere = (body) => act({ ...body, number: store.number, content: store.header.content });

export function undo() {
  const last = store.done.at(-1);
  if (!last) return;
  remember(store.done.slice(0, -1), [...store.undone, last]);
  retrace({ ...last, type: "undo", add: last.remove, remove: last.add });
  update({ doubted: last.doubted ?? null });
}

export function redo() {
  const last = store.undone.at(-1);
  if (!last) return;
  remember([...store.done, last], store.undone.slice(0, -1));
  retrace({ ...last, type: "redo" });
}

/** Send an undo or a redo, and show the micrograph that it changes. */
function retrace(step) {
  if (step.number !== undefined) show(step.number);
  send("acts", step);
}

addEventListener("beforeunload", (event) => {
  if (store.unsaved.length) event.preventDefault();
});
