// The server renders the conversation. This posts its forms, and shows text as it streams.

const [conversation, composer, choice, config, problem] = [
  "conversation", "composer", "choice", "config", "problem",
].map((id) => document.getElementById(id));
const sendButton = composer.querySelector("button");
let source;

function report(text) {
  problem.textContent = text;
  problem.hidden = !text;
}

async function request(url, options) {
  const response = await fetch(url, options);
  if (response.redirected) throw new Error("You are signed out. Reload the page to sign in.");
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The server answered ${response.status}. Reload the page.`);
}

async function submit(form) {
  const body = new FormData(form);
  body.set("csrfmiddlewaretoken", composer.elements.csrfmiddlewaretoken.value);
  body.set("config", config.value);
  const response = await request(form.getAttribute("action"), { method: "POST", body });
  history.replaceState(null, "", (await response.json()).url);
  if (form === composer) composer.elements.message.value = "";
  await refresh();
}

async function refresh() {
  source?.close();
  conversation.innerHTML = await (await request("conversation/")).text();
  follow();
}

function follow() {
  conversation.scrollTop = conversation.scrollHeight;
  const live = document.getElementById("live");
  sendButton.disabled = Boolean(live);
  source?.close();
  if (!live) return;
  const texts = new Map();
  source = new EventSource(live.dataset.stream);
  source.addEventListener("piece", (event) => show(JSON.parse(event.data), live, texts));
  source.addEventListener("end", () => refresh().catch((error) => report(error.message)));
  source.addEventListener("open", () => report(""));
  source.addEventListener("error", ({ target }) => {
    const closed = target.readyState === EventSource.CLOSED;
    report(`The connection was lost. ${closed ? "Reload the page." : "Trying again."}`);
  });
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

composer.closest(".chat").addEventListener("submit", (event) => {
  event.preventDefault();
  const button = event.target.querySelector("button");
  button.disabled = true;
  report("");
  submit(event.target).catch((error) => {
    report(error.message);
    button.disabled = false;
  });
});

composer.elements.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  sendButton.click();
});

choice.addEventListener("change", ({ target }) => {
  const chosen = new URLSearchParams(new FormData(choice));
  if (target.name === "assistant") chosen.delete("version");
  location.assign(`${choice.action}?${chosen}`);
});

follow();
