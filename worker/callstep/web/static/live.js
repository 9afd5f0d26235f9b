// Keeps a page current: fetches it again, and changes only what differs, so that scrolling, focus,
// open sections and typing all survive. Every page works without this.
"use strict";

const PAUSE = 2000;
const PATIENCE = 30000;
const main = document.querySelector("main");
const stale = document.getElementById("stale");
const typedIn = new WeakSet();

// A form stays as the person first saw it, so their answer goes to the attempt that they read.
function isPinned(old, fresh) {
  const isForm = old.matches("form[data-pinned]");
  const form = isForm ? old : old.matches("[data-form]") && old.querySelector("form");
  if (!form || !(isForm || (typedIn.has(form) && !fresh.querySelector("form")))) return false;
  const note = form.querySelector("[data-outdated]");
  if (note) note.hidden = form.getAttribute("action") === fresh.getAttribute("action");
  old.querySelector("[data-share]")?.remove();
  return true;
}

// Nodes are paired by what they stand for, so a link or a button never changes its target.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const name = ["data-key", "data-pinned", "href", "action", "id"].find((each) => node.hasAttribute(each));
  return `${node.nodeName} ${name} ${name && node.getAttribute(name)}`;
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (isPinned(old, fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const unpaired = new Map([...old.childNodes].map((node) => [keyOf(node), []]));
  for (const node of old.childNodes) unpaired.get(keyOf(node)).push(node);
  const wanted = [...fresh.childNodes].map((node) => {
    const pair = unpaired.get(keyOf(node))?.shift();
    if (pair) patch(pair, node);
    return pair ?? node;
  });
  for (const node of [...unpaired.values()].flat()) node.remove();
  wanted.forEach((node, place) => {
    // An element that is moved loses its focus and its scrolling, so text gives way to it.
    while (old.childNodes[place] !== node && old.childNodes[place]?.nodeType === Node.TEXT_NODE) old.childNodes[place].remove();
    if (old.childNodes[place] !== node) old.insertBefore(node, old.childNodes[place] ?? null);
  });
}

// Gives the reason if the page could not be brought up to date.
async function refresh() {
  let response, page;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return "The server is not answering";
  }
  if (response.redirected) return "You are signed out";
  const fresh = page.querySelector("main");
  if (!response.ok || !fresh) return fresh?.querySelector("h1").textContent ?? "The server is not answering";
  if (main.querySelector(".problem")) return void location.reload();
  document.title = page.title;
  patch(main, fresh);
}

async function keepCurrent() {
  let took = 0;
  while (main.hasAttribute("data-live")) {
    // A page that is slow to make asks less often.
    await new Promise((resume) => setTimeout(resume, Math.min(PATIENCE, Math.max(PAUSE, 10 * took))));
    if (document.hidden) continue;
    const began = performance.now();
    const trouble = await refresh();
    took = trouble ? 0 : performance.now() - began;
    stale.hidden = !trouble || Boolean(main.querySelector(".problem"));
    stale.textContent = trouble ? `${trouble}, so this page may be out of date.` : "";
  }
}

document.addEventListener("input", (event) => event.target.form && typedIn.add(event.target.form));
// The second click of a double click would only be told that the first had been quicker.
document.addEventListener("click", (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault());
for (const picture of document.querySelectorAll(".picture")) {
  // A picture that is wider than the page opens at the step that most needs attention.
  const urgent = ["failed", "asking", "executing"].map((status) => picture.querySelector(`.is-${status}`)).find(Boolean);
  const box = (urgent ?? picture.querySelector(".cs-graph")).getBoundingClientRect();
  picture.scrollLeft += box.x + box.width / 2 - picture.getBoundingClientRect().x - picture.clientWidth / 2;
}
keepCurrent();
