// Builds elements. Every string becomes a text node, so no name from a model is ever read as markup.
"use strict";

const PAGE_SIZE = 200;
const TONES = { passed: "good", "not checked": "warn" };

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const box = (classes, ...children) => html("div", { class: classes }, ...children);
const span = (classes, ...children) => html("span", { class: classes }, ...children);
const card = (title, ...children) => html("section", { class: "card" }, html("h2", {}, title), ...children);
const badge = (text, tone = TONES[text] ?? "bad") => span(`badge ${tone}`, text);
const link = (text, click) => html("button", { class: "link", click }, text);
const figure = (number) => (number == null ? "–" : number ? number.toExponential(1) : "0");
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const shortened = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

// Appends the items a page at a time. `upTo(index)` makes sure that an item is there.
function paged(parent, items, render, moreIn = (button) => button) {
  let shown = 0;
  const button = link("", () => upTo(shown));
  const more = moreIn(button);
  function upTo(index) {
    if (index < shown) return;
    more.remove();
    for (const end = Math.min(items.length, index + PAGE_SIZE); shown < end; shown++) parent.append(render(items[shown]));
    button.textContent = `Show more (${items.length - shown} left)`;
    if (shown < items.length) parent.append(more);
  }
  upTo(0);
  return { parent, upTo };
}

function table(titles, items, cells) {
  const row = (item) => html("tr", {}, cells(item).map((cell) => html("td", {}, cell)));
  const more = (button) => html("tr", {}, html("td", { colspan: titles.length }, button));
  const head = html("thead", {}, html("tr", {}, titles.map((title) => html("th", {}, title))));
  return box("scroll", html("table", {}, head, paged(html("tbody"), items, row, more).parent));
}

function tally(items, key) {
  const counts = new Map();
  for (const item of items) counts.set(key(item), (counts.get(key(item)) ?? 0) + 1);
  return counts;
}
