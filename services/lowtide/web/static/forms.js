// Saves a decision without leaving its page, so that no failure loses the note.
// A note that is not saved yet also waits in the tab's storage, for its writer alone.
const decisionForm = () => document.querySelector("#decision form");
const draftKey = () => `${document.getElementById("decision").dataset.writer} ${location.pathname}`;
let isSaving = false;

function withStorage(use) {
  try {
    use(sessionStorage);
  } catch {
    // The browser forbids storage. The note is still on the page.
  }
}

function warn(text) {
  const warning = Object.assign(document.createElement("p"), { className: "warning", textContent: text });
  warning.setAttribute("role", "alert");
  document.getElementById("outcome").replaceChildren(warning);
}

async function save(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  withStorage((storage) => storage.setItem(draftKey(), form.elements.note.value));
  // The form has a field named "action", which hides the property.
  const response = await fetch(form.getAttribute("action"), { method: "POST", body, signal: AbortSignal.timeout(20000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.redirected) withStorage((storage) => storage.removeItem(draftKey()));
  if (page.getElementById("decision")) {
    document.querySelector("main").replaceWith(page.querySelector("main"));
  } else {
    const cause = page.querySelector("[role=alert]")?.textContent ?? "This may not have been saved.";
    warn(`${cause} Your note is kept in this tab.`);
  }
  return response.ok;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("action") === "/sign-out") withStorage((storage) => storage.clear());
  if (form !== decisionForm()) return;
  event.preventDefault();
  if (isSaving || !event.submitter?.name) return; // Enter in a field chooses no decision.
  isSaving = true;
  form.setAttribute("aria-busy", "true");
  const isSaved = await save(form, event.submitter).catch(() =>
    warn("There is no connection, so this may not have been saved. Your note is kept: press again."),
  );
  isSaving = false;
  form.removeAttribute("aria-busy");
  const shown = document.getElementById(isSaved ? "decision" : "outcome");
  shown.focus({ preventScroll: true });
  shown.scrollIntoView();
});

// The second half of a double click could land on another button, once the first has been answered.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

withStorage((storage) => {
  const note = decisionForm()?.elements.note;
  const draft = note && storage.getItem(draftKey());
  if (!draft) return;
  const saved = [...document.querySelectorAll("#decision .note")].map((each) => each.textContent);
  if (saved.includes(draft.trim())) storage.removeItem(draftKey());
  else note.value ||= draft;
});
