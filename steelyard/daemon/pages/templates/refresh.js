// Fetches this page again and swaps in its content, unless that would disturb the reader.
"use strict";

const PERIOD_MS = 10_000;
const QUIET_RETRIES = 4;
const control = document.querySelector("#refresh");
const [state, button] = control.children;
const outdated = document.querySelector("#outdated");
let isPaused = false;
let isPressing = false;
let retries = 0;

function isInUse() {
  const fields = [...document.querySelectorAll("main input")];
  const isTyping = fields.some((f) => f === document.activeElement || f.value !== f.defaultValue);
  return isTyping || isPressing || !getSelection().isCollapsed;
}

function showState() {
  state.textContent = isPaused ? "Paused" : isInUse() ? "Waiting for you" : "Live";
  button.textContent = isPaused ? "Resume" : "Pause";
}

function swapIn(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement.closest("main a")?.href;
  for (const part of ["main", "footer"]) {
    document.querySelector(part).replaceChildren(...fresh.querySelector(part).childNodes);
  }
  const links = [...document.querySelectorAll("main a")];
  links.find((link) => link.href === focused)?.focus({ preventScroll: true });
}

// Returns the time until the next try, if the daemon has named one.
async function refresh() {
  if (isPaused || document.hidden || isInUse()) return;
  let retryMs;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(PERIOD_MS) });
    // A busy daemon goes on making the page, and keeps it briefly for the next try.
    retryMs = 1000 * Number(reply.headers.get("Retry-After")) || undefined;
    if (retryMs && ++retries <= QUIET_RETRIES) return retryMs;
    if (!reply.ok) throw new Error(reply.statusText);
    retries = 0;
    const html = await reply.text();
    if (isPaused || isInUse()) return;
    swapIn(html);
    outdated.hidden = true;
  } catch {
    outdated.querySelector("span").textContent = document.querySelector("footer time").textContent;
    outdated.hidden = false;
  }
  return retryMs;
}

function refreshLater(delayMs = PERIOD_MS) {
  setTimeout(() => refresh().then(refreshLater), delayMs);
}

button.addEventListener("click", () => {
  isPaused = !isPaused;
  showState();
  refresh();
});
// A link that is swapped between the press and the release would not be followed.
for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(type, (event) => {
    isPressing = type === "pointerdown" && event.target.closest("main") !== null;
    showState();
  });
}
for (const type of ["selectionchange", "input", "focusin", "focusout"]) {
  document.addEventListener(type, showState);
}
document.addEventListener("visibilitychange", refresh);
control.hidden = false;
showState();
refreshLater();
