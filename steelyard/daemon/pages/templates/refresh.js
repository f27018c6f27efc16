// Fetches this page again and swaps in its content, unless that would disturb the reader.
"use strict";

const PERIOD_MS = 10_000;
const control = document.querySelector("#refresh");
const [state, button] = control.children;
const outdated = document.querySelector("#outdated");
let isPaused = false;
let isPressing = false;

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

async function refresh() {
  if (isPaused || document.hidden || isInUse()) return;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(PERIOD_MS) });
    if (!reply.ok) throw new Error(reply.statusText);
    const html = await reply.text();
    if (isPaused || isInUse()) return;
    swapIn(html);
    outdated.hidden = true;
  } catch {
    outdated.querySelector("span").textContent = document.querySelector("footer time").textContent;
    outdated.hidden = false;
  }
}

function refreshLater() {
  setTimeout(() => refresh().then(refreshLater), PERIOD_MS);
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
