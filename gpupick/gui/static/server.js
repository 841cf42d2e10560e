// Talks to the server. Paths are relative, so that each carries the token.

import { store, update } from "./store.js";

const RETRY_MS = 1000;
const COMPLAINT_MS = 8000;
const MOST_FRAME_MS = 100; // a hidden tab draws none

/** The server answered, and said no. */
export class Refusal extends Error {}

export async function request(path, options) {
  const response = await fetch(path, options);
  if (response.status === 403) throw new Error("the server has been started anew");
  if (!response.ok) throw new Refusal(await response.text());
  return response;
}

export const get = async (path, options) => (await request(path, options)).json();

let polling = new AbortController();

/** Return null if the server is gone. `followState` tells the user so, and views then ask again. */
export const getIfOnline = (path) =>
  get(path).catch((error) => {
    if (error instanceof Refusal) throw error;
    update({ offline: true });
    polling.abort(); // so that it asks at once whether the server is back
    return null;
  });

/** The training that a change starts takes every core, which the browser may need to draw it. */
const drawn = () =>
  new Promise((resolve) => {
    requestAnimationFrame(() => setTimeout(resolve));
    setTimeout(resolve, MOST_FRAME_MS);
  });

let lastSent = Promise.resolve();
let complaintTimer;

/** Send a change after all earlier ones. Return the answer, or else null and tell the user. */
export function send(path, body = {}) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  lastSent = Promise.all([lastSent, drawn()]).then(() => get(path, options)).catch((error) => {
    const reason = error instanceof Refusal ? error.message : "the server does not answer";
    update({ complaint: `Your last change was not made: ${reason}` });
    clearTimeout(complaintTimer);
    complaintTimer = setTimeout(() => update({ complaint: "" }), COMPLAINT_MS);
    return null;
  });
  return lastSent;
}

/** Send a change that is answered with the server's state. */
export async function command(path, body) {
  const state = await send(path, body);
  if (state) takeState(state);
  return state;
}

function takeState(state) {
  if (!store.state || state.revision >= store.state.revision) update({ state });
}

/** Keep the state current. A hidden tab rests, as a browser has few connections for all. */
export async function followState() {
  for (;;) {
    await new Promise(requestAnimationFrame);
    polling = new AbortController();
    document.onvisibilitychange = () => polling.abort();
    try {
      const after = store.offline ? -1 : (store.state?.revision ?? -1);
      takeState(await get(`state?after=${after}`, { signal: polling.signal }));
      update({ offline: false });
    } catch {
      if (polling.signal.aborted) continue;
      update({ offline: true });
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}
