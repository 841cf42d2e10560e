// Starts the GUI. Each module binds its own part.

import "./preferences.js";
import "./list.js";
import "./viewer.js";
import "./overlay.js";
import "./masks.js";
import "./mouse.js";
import "./keys.js";
import "./threshold.js";
import "./settings.js";
import "./plot.js";
import "./status.js";
import "./classes.js";
import "./picking.js";

import { marks, picks, show } from "./micrograph.js";
import { placeOfRow } from "./plot.js";
import { followState } from "./server.js";
import { store } from "./store.js";
import { toScreen } from "./viewer.js";

// For the browser's console, and for the tests, which cannot read what a canvas shows.
window.gpupick = { store, picks, marks, toScreen, placeOfRow };

const showAddress = () => show(Math.max(Number.parseInt(location.hash.slice(1)) || 1, 1) - 1);

addEventListener("hashchange", showAddress);
showAddress();
followState();
