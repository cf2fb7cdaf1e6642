// Keeps a live page current, and fills the filter's suggestions. Every page works without it.

const INTERVAL_MS = 2000;
// Longer than the gateway waits for a silent replica.
const TIMEOUT_MS = 15000;

const main = document.querySelector("main");
const banner = document.querySelector("#banner");
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const keyOf = (node) => node.getAttribute?.("data-key") ?? node.getAttribute?.("id");

// Makes `shown` look like `fresh` by changing only what differs, so that the focus, what has been
// typed and the scroll positions stay.
function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  if (shown.matches("datalist")) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  patchChildren(shown, fresh);
}

function patchChildren(shown, fresh) {
  const unused = [...shown.childNodes];
  const wanted = [...fresh.childNodes].map((node) => {
    const at = unused.findIndex((old) => old.nodeName === node.nodeName && keyOf(old) === keyOf(node));
    if (at < 0) return node;
    const [old] = unused.splice(at, 1);
    patch(old, node);
    return old;
  });
  // Rows hold still under the pointer and the focus, or a click would hit another client.
  if (shown.matches(":is(tbody, .entries, .problems):is(:hover, :focus-within)")) {
    unused.forEach((row) => row.classList.add("gone"));
    return;
  }
  unused.forEach((node) => node.remove());
  wanted.forEach((node, at) => {
    if (shown.childNodes[at] !== node) shown.insertBefore(node, shown.childNodes[at] ?? null);
  });
}

function announce(message, isMild = false) {
  if (banner.textContent !== message) banner.textContent = message;
  banner.hidden = !message;
  banner.classList.toggle("mild", isMild);
  main.classList.toggle("stale", Boolean(message) && !isMild);
}

let lastUpdate = new Date();

async function refresh() {
  const since = `This page shows how things were at ${lastUpdate.toLocaleTimeString()}.`;
  let response, page;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    page = parse(await response.text());
  } catch {
    return announce(`The gateway cannot be reached. ${since} Trying again…`);
  }
  if (response.redirected) return announce(`You have been signed out. ${since} Reload it to sign in.`);
  if (!response.ok || !page.querySelector("main")) {
    const why = page.querySelector("main [role=alert]")?.textContent;
    return announce(why ? `Not up to date: ${why}. ${since}` : `The gateway cannot be reached. ${since}`);
  }
  if (!getSelection().isCollapsed) return announce(`Updates wait while text is selected. ${since}`, true);
  announce("");
  patchChildren(main, page.querySelector("main"));
  lastUpdate = new Date();
}

// A large fleet is asked less often, so that a page costs the gateway at most a tenth of a core.
async function keepCurrent() {
  const start = performance.now();
  if (!document.hidden) await refresh();
  const took = main.matches(".stale") ? 0 : performance.now() - start;
  setTimeout(keepCurrent, Math.min(Math.max(INTERVAL_MS, 10 * took), TIMEOUT_MS));
}

async function suggest({ target: input }) {
  if (!input.matches("[data-suggest]")) return;
  const typed = input.value;
  const query = new URLSearchParams({ field: input.name, typed });
  for (const field of input.form.querySelectorAll("[type=hidden]")) query.append(field.name, field.value);
  // The banner tells of a gateway that is away.
  const response = await fetch(`/suggestions?${query}`).catch(() => null);
  if (!response?.ok) return;
  const options = parse(await response.text()).querySelectorAll("body > option");
  if (input.value === typed) input.list.replaceChildren(...options);
}

if ("live" in main.dataset) setTimeout(keepCurrent, INTERVAL_MS);
main.addEventListener("focusin", suggest);
main.addEventListener("input", suggest);
