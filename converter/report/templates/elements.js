// Builds elements. Every string becomes a text node, so no name from a model is ever read as markup.
"use strict";

const TONES = { passed: "good", "not checked": "warn", missing: "warn" };

function filled(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function refilled(element, ...children) {
  element.replaceChildren();
  return filled(element, {}, children);
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const box = (classes, ...children) => html("div", { class: classes }, children);
const span = (classes, ...children) => html("span", { class: classes }, children);
const code = (...children) => html("code", {}, children);
const paragraph = (...children) => html("p", {}, children);
const remark = (...children) => html("p", { class: "faint" }, children);
const badge = (text, tone = TONES[text] ?? "bad") => span(`badge ${tone}`, text);
const button = (text, click, attributes = {}) => html("button", { class: "control", click, ...attributes }, text);
const swatch = (classes, text, style) => span("key", html("span", { class: `swatch ${classes}`, style }), text);
const card = (name, title, ...children) =>
  html("section", { class: `card stack ${name}` }, html("h2", { tabindex: -1 }, title), children);

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const figure = (value) => (value == null ? "–" : value ? value.toExponential(1) : "0");
const percent = (share) => share.toLocaleString("en", { style: "percent", maximumSignificantDigits: 3 });
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const times = (counts) => [...counts].map(([name, value]) => `${name} × ${number(value)}`);
const indexRange = ([first, last]) => (first === last ? `${first}` : `${first}–${last}`);
const rounded = (value, digits) => Number(value.toPrecision(digits));
const clamped = (value, low, high) => Math.min(Math.max(value, low), high);
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const largest = (values, least = 0) => values.reduce((most, value) => Math.max(most, value ?? least), least);

function prefixed(value, unit) {
  const power = clamped(Math.floor(Math.log10(value) / 3), 0, 4);
  return `${rounded(value / 1000 ** power, 3)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

const groups = (items, key) => [...Map.groupBy(items, key).values()];

// The total of each key, the largest first.
function tally(items, key, measure = () => 1) {
  const totals = [...Map.groupBy(items, key)].map(([name, group]) => [name, sum(group, measure)]);
  return new Map(totals.sort((a, b) => b[1] - a[1]));
}

// Appends the items a page at a time.
function paged(parent, items, render, { size = 100, moreIn = (more) => box("", more) } = {}) {
  let shown = 0;
  function addPage() {
    const page = items.slice(shown, (shown += size)).map(render);
    filled(parent, {}, page);
    if (shown >= items.length) return page;
    const showMore = () => {
      more.remove();
      filled(addPage()[0], { tabindex: -1 }).focus();
    };
    const more = parent.appendChild(moreIn(button(`Show more (${number(items.length - shown)} left)`, showMore)));
    return page;
  }
  addPage();
  return parent;
}

// In a narrow window each row becomes a list, with the titles as its labels.
function table(titles, items, cells, { size, rowClass = () => null } = {}) {
  const cell = (content, column) => html("td", { "data-title": titles[column] }, box("", content));
  const row = (item) => html("tr", { class: rowClass(item) }, cells(item).map(cell));
  const moreIn = (more) => html("tr", {}, html("td", { colspan: titles.length }, more));
  const head = titles.map((title) => html("th", { scope: "col" }, title));
  return html("table", {}, html("thead", {}, html("tr", {}, head)), paged(html("tbody"), items, row, { size, moreIn }));
}

// Pairs of a label and its content. Those without content are left out.
function facts(pairs) {
  const entry = ([label, content]) => content && [html("dt", {}, label), html("dd", {}, content)];
  return html("dl", {}, pairs.map(entry));
}

function commandLine(command) {
  // A line must not break within a flag.
  const text = code(command.split(/( )/).map((word) => (word.startsWith("-") ? span("flag", word) : word)));
  const copy = async () => {
    getSelection().selectAllChildren(text);
    // Where the browser keeps the clipboard to itself, the selection is there to be copied by hand.
    await navigator.clipboard?.writeText(command).then(
      () => (control.textContent = "Copied"),
      () => {},
    );
  };
  const control = button("Copy", copy, { blur: () => (control.textContent = "Copy"), "aria-live": "polite" });
  return box("command", text, control);
}

// The content is made when it is first opened.
function folded(title, content, isOpen = false) {
  const fill = () => details.open && details.children.length === 1 && filled(details, {}, [content()]);
  const details = html("details", { open: isOpen ? "" : null, toggle: fill }, html("summary", {}, title));
  fill();
  return details;
}

// Makes the items of a container one stop for Tab. `moves` gives, by key, the item to go to from an item.
function walkable(container, selector, moves = {}) {
  const items = () => [...container.querySelectorAll(selector)];
  const step = (by) => (item) => items()[items().indexOf(item) + by];
  const [back, forth] = [step(-1), step(1)];
  const usual = { ArrowUp: back, ArrowLeft: back, ArrowDown: forth, ArrowRight: forth };
  const targets = { ...usual, Home: () => items()[0], End: () => items().at(-1), ...moves };
  const keydown = (event) => {
    if (!targets[event.key] || event.altKey || event.metaKey || !event.target.matches(selector)) return;
    event.preventDefault();
    targets[event.key](event.target)?.focus();
  };
  const focusin = ({ target }) => {
    if (target.matches(selector)) for (const item of items()) item.tabIndex = item === target ? 0 : -1;
  };
  return filled(container, { keydown, focusin });
}

// Calls `draw` once the element has a width, and again whenever that changes.
function whenSized(element, draw) {
  let drawnFor = 0;
  const redraw = () =>
    element.clientWidth && element.clientWidth !== drawnFor && draw((drawnFor = element.clientWidth));
  // A change of size inside an observer's own call would be reported as a loop.
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(element);
  return element;
}

function bringToReader(heading) {
  heading.focus({ preventScroll: true });
  heading.closest("section").scrollIntoView();
}
