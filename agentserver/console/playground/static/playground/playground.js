// The server renders the conversation. This posts its forms, and shows text as it streams.

const [conversation, composer, choice, problem, warning, sendButton, version] = [
  "conversation", "composer", "choice", "problem", "warning", "send", "version",
].map((id) => document.getElementById(id));
const boxes = ["context", "config"].map((id) => document.getElementById(id));
const RETRY_MS = 1500;
const LOST = "The connection was lost. Trying again.";
let source;
let sending = false;
let shownVersion = version.value;
let versionLoaded = Promise.resolve();

function report(text) {
  problem.textContent = text;
  problem.hidden = !text;
}

// Asks until the server answers. That is safe for a form too, which takes effect only once.
async function request(url, options) {
  for (;;) {
    const answer = await fetch(url, options)
      .then(async (response) => ({ response, text: await response.text() }))
      .catch(() => null);
    if (answer?.response.redirected) throw new Error("You are signed out. Reload the page to sign in.");
    // The server's own refusals are JSON. These statuses are otherwise a proxy's.
    const isCut = !answer || ([502, 503, 504].includes(answer.response.status) && !parsed(answer.text)?.detail);
    if (!isCut) {
      if (problem.textContent === LOST) report("");
      return { ok: answer.response.ok, status: answer.response.status, text: answer.text };
    }
    report(LOST);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function page(url) {
  const { ok, status, text } = await request(url);
  if (!ok) throw new Error(`The server answered ${status}. Reload the page.`);
  return text;
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

async function submit(form, button) {
  await versionLoaded;
  const body = new FormData(form, button);
  body.set("csrfmiddlewaretoken", composer.elements.csrfmiddlewaretoken.value);
  body.set("version", shownVersion);
  for (const { name, value } of document.querySelectorAll("#turn input")) body.set(name, value);
  for (const { id, value } of boxes) body.set(id, value);
  const { status, text } = await request(form.getAttribute("action"), { method: "POST", body });
  const { url, settings, discard, detail } = parsed(text) ?? {};
  if (discard) return warn(detail, discard);
  if (!url) {
    // Another tab may have moved the chat on.
    if ([404, 409].includes(status) && !location.pathname.endsWith("/playground/")) await refresh();
    throw new Error(detail ?? `The server answered ${status}. Reload the page.`);
  }
  history.replaceState(null, "", url);
  // They come back with their secrets hidden. Stop starts no run, so it leaves them as they were typed.
  const wereUsed = settings && !form.getAttribute("action").endsWith("/stop/");
  for (const box of boxes) if (wereUsed && box.value === body.get(box.id)) box.value = settings[box.id];
  const { message } = composer.elements;
  if (form === composer && message.value === body.get("message")) message.value = "";
  await refresh();
}

function warn(text, seen) {
  warning.querySelector("span").textContent = text;
  warning.querySelector("button").value = seen;
  warning.hidden = false;
}

async function refresh() {
  source?.close();
  conversation.innerHTML = await page("conversation/");
  follow();
}

function refreshOrReport() {
  refresh().catch((error) => report(error.message));
}

function follow() {
  conversation.scrollTop = conversation.scrollHeight;
  const live = document.getElementById("live");
  enableSending();
  source?.close();
  if (!live) return;
  const texts = new Map();
  source = new EventSource(live.dataset.stream);
  source.addEventListener("piece", (event) => show(JSON.parse(event.data), live, texts));
  source.addEventListener("end", refreshOrReport);
  source.addEventListener("error", ({ target }) => {
    target.close();
    report(LOST);
    setTimeout(() => target === source && refreshOrReport(), RETRY_MS);
  });
}

function enableSending() {
  sendButton.disabled = sending || Boolean(document.getElementById("live"));
}

// The chat stays. The boxes get the new version's values, except where they were edited.
async function loadVersion(number) {
  const query = new URLSearchParams({ assistant: choice.elements.assistant.value, version: number });
  const next = new DOMParser().parseFromString(await page(`?${query}`), "text/html");
  for (const box of boxes) {
    const [before, after] = [box.dataset.default, next.getElementById(box.id).dataset.default];
    const typed = parsed(box.value.trim() || "{}");
    if (typed !== undefined) box.value = JSON.stringify(rebased(typed, parsed(before), parsed(after)), null, 2);
    box.dataset.default = after;
  }
  const filled = new FormData(composer);
  for (const id of ["fields", "context-keys", "new-chat"]) document.getElementById(id).replaceWith(next.getElementById(id));
  for (const field of document.querySelectorAll("#fields [name]")) field.value = filled.get(field.name) ?? "";
  if (location.pathname.endsWith("/playground/")) history.replaceState(null, "", `?${query}`);
  shownVersion = number;
}

// `after`, with the edits that turned `before` into `typed`.
function rebased(typed, before, after) {
  if (JSON.stringify(typed) === JSON.stringify(before)) return after;
  if (![typed, before, after].every((value) => value?.constructor === Object)) return typed;
  const keys = Object.keys({ ...after, ...typed });
  return Object.fromEntries(keys.map((key) => [key, rebased(typed[key], before[key], after[key])]));
}

function show({ id, role, name, text }, live, texts) {
  if (!text) return;
  const atEnd = conversation.scrollHeight - conversation.scrollTop < conversation.clientHeight + 40;
  if (!texts.has(id)) {
    const article = add(live, "article", `message ${role}`);
    add(article, "header", "").append(name ? `${role} · ${name}` : role);
    texts.set(id, add(article, "div", "text"));
  }
  texts.get(id).append(text);
  if (atEnd) conversation.scrollTop = conversation.scrollHeight;
}

function add(parent, tag, className) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className }));
}

composer.closest(".chat").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (sending) return;
  sending = warning.hidden = true;
  report("");
  enableSending();
  await submit(event.target, event.submitter).catch((error) => report(error.message));
  sending = false;
  enableSending();
});

composer.addEventListener("keydown", (event) => {
  const isText = event.target.matches("textarea, input");
  if (!isText || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  sendButton.click();
});

choice.addEventListener("change", ({ target }) => {
  if (target !== version) return location.assign(`${choice.action}?assistant=${target.value}`);
  const number = version.value;
  versionLoaded = versionLoaded.then(() => loadVersion(number)).catch((error) => {
    version.value = shownVersion;
    report(error.message);
  });
});

const asJson = composer.elements.as_json;
const asJsonKey = `playground-json-${composer.elements.assistant.value}`;
asJson.checked = localStorage.getItem(asJsonKey) === "true";
asJson.addEventListener("change", () => localStorage.setItem(asJsonKey, asJson.checked));

// A stream on a network that has gone may never report an error.
addEventListener("online", () => document.getElementById("live") && refreshOrReport());

follow();
