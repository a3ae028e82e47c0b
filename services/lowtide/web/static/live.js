// Keeps every page's red bar current, and the inbox too, without moving a row that someone may be about to press.
const EVERY_MS = 2000;
const state = document.getElementById("live");
const shown = () => document.getElementById("inbox");
let latest = document;
let title = document.title;
const latestInbox = () => latest.getElementById("inbox");

async function read(url) {
  // The header tells the audit log that no person asked.
  const response = await fetch(url, { headers: { "X-Lowtide-Refresh": "1" }, redirect: "manual", signal: AbortSignal.timeout(10000) });
  if (response.type === "opaqueredirect") throw new RangeError("signed out");
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

function isInUse() {
  // A finger gives no warning of where it will land, so on a touch screen a list is always in use.
  const isNear = matchMedia("(any-pointer: coarse)").matches || document.querySelector("main:hover, main:focus-within");
  return isNear && shown().querySelector(".alert");
}

// Puts one control in a bar that lies over the page, or with no text empties the bar.
function announce(id, text, tag, properties) {
  const bar = document.getElementById(id);
  if (bar.textContent === text) return;
  bar.replaceChildren(text && Object.assign(document.createElement(tag), { textContent: text, ...properties }));
}

function offer(inbox) {
  const more = inbox.dataset.matching - shown().dataset.matching;
  const [warning, earlier] = [inbox, shown()].map((each) => each.querySelector("[role=alert]")?.textContent.split(".")[0]);
  const action = more > 0 ? `Show ${more} new alert${more > 1 ? "s" : ""}` : "Show what has changed";
  const text = inbox.innerHTML === shown().innerHTML ? "" : warning && warning !== earlier ? `${warning}. ${action}` : action;
  // Loaded as a page, so that the audit log has the view.
  announce("news", text, "button", { className: "main", onclick: () => location.assign(location.pathname + location.search) });
}

async function refreshInbox() {
  if ((await read("/inbox-version")) === latestInbox().dataset.version) return;
  latest = new DOMParser().parseFromString(await read(location.href), "text/html");
  if (!isInUse()) {
    shown().replaceWith(latestInbox().cloneNode(true));
    // Only the filters' counts change, so that a choice being made is not lost.
    const options = latest.querySelectorAll("option");
    document.querySelectorAll("option").forEach((option, at) => (option.text = options[at].text));
  }
  offer(latestInbox());
  title = latest.title;
}

async function refreshRedBar() {
  const text = await read("/red-bar");
  announce("red-bar", text, "a", { href: "/?kind=urgent" });
  document.title = (text ? "Urgent! " : "") + title;
}

function say(text, className) {
  // A screen reader announces every write, even of the same words.
  if (state && state.textContent !== text) Object.assign(state, { textContent: text, className });
}

async function watch() {
  try {
    if (state) await refreshInbox();
    await refreshRedBar();
    if (latestInbox()?.hasAttribute("data-stalled")) say("Not live: new alerts may be missing.", "warning");
    else say(`Live: ${latestInbox()?.dataset.summary}`, "quiet");
  } catch (error) {
    const cause = error instanceof RangeError ? "You are signed out: reload." : "No connection.";
    say(`${cause} This list may be out of date.`, "warning");
  }
  setTimeout(watch, EVERY_MS);
}

watch();
