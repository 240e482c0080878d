// The whole model as a flame chart: each scope is a bar below its parent. Siblings of one kind fold into one bar.

const BAR = { height: 26, narrowestLabelled: 24 };

const isOdd = (bar) => !bar.isRest && bar.members.some((scope) => scope.usual);

function barDescription(bar, size, colourInWords) {
  const around = bar.members[0].parent?.name.replace(/\/$/, "") ?? "";
  const name = bar.isRest ? `${bar.label} in ${around}/` : `${around}/${bar.label}`.replace(/^\/\/$/, "/");
  const copies = bar.members.length > 1 && !bar.isRest ? ` in ${bar.members.length} alike` : "";
  const oddity = isOdd(bar) ? ". It differs from its siblings" : "";
  return `${name}: ${size.text(bar.total)}${copies}, ${colourInWords}${oddity}`;
}

// Of the scopes in a folded bar, the one that gives it its colour, or else the one in the same layer as the selection.
function memberToOpen(bar, colour, selected) {
  const around = new Set(lineage(selected));
  const rank = colour.rank ?? ((scope) => lineage(scope).filter((each) => around.has(each)).length);
  return bar.members.reduce((best, scope) => (rank(scope) > rank(best) ? scope : best));
}

// Where the arrow keys lead. `barOf` has the bar of each element.
function barMoves(barOf) {
  const inRow = (row) => [...barOf.keys()].filter((element) => barOf.get(element).row === row);
  const overlap = (a, b) => Math.min(a.left + a.width, b.left + b.width) - Math.max(a.left, b.left) > 1;
  const beside = (by) => (from) => {
    const row = inRow(barOf.get(from).row);
    return row[row.indexOf(from) + by];
  };
  const vertical = (by) => (from) =>
    inRow(barOf.get(from).row + by).find((element) => overlap(barOf.get(element), barOf.get(from)));
  return { ArrowLeft: beside(-1), ArrowRight: beside(1), ArrowUp: vertical(-1), ArrowDown: vertical(1) };
}

function operationsNote({ assumed_sizes, nodes }) {
  const sizes = Object.entries(assumed_sizes).map(([name, size]) => `${name} = ${size}`);
  const unknown = nodes.filter((node) => node.operations == null).length;
  return remark(
    "Operations are counted from shapes, and are not measured time.",
    sizes.length > 0 && ` Sizes assumed: ${sizes.join(", ")}.`,
    unknown > 0 && ` Left out: ${count(unknown, "node")} with sizes that depend on data.`,
  );
}

// The first is the default.
function usefulColours(view, scopes) {
  const { error, ...others } = COLOURS;
  if (scopes.root.within.faulty) return { error, ...others };
  return view.check.localisation ? COLOURS : others;
}

function flameChart(view, scopes) {
  const barOf = new Map();
  const zoomTo = (scope) => ({ zoom: scope.parent && scope.name });
  let top, selected, size, colour;

  function barButton(bar) {
    const [paint, words] = colour.paint(bar, size.of);
    const [first] = bar.members;
    const description = barDescription(bar, size, words);
    const describe = () => (readout.textContent = description);
    const isAboveTop = bar.row < lineage(top).length - 1;
    const attributes = {
      class: isOdd(bar) ? "bar tint odd" : "bar tint",
      style: `${paint}; left: ${bar.left}px; width: ${bar.width}px; top: ${bar.row * BAR.height}px`,
      "aria-label": description,
      click: () => address.go({ scope: memberToOpen(bar, colour, selected).name, ...(isAboveTop && zoomTo(first)) }),
      dblclick: () => address.go(zoomTo(bar.isRest ? first.parent : memberToOpen(bar, colour, selected))),
      pointerenter: describe,
      focus: describe,
    };
    const label = bar.width > BAR.narrowestLabelled && (first.parent ? bar.label : view.name);
    const element = html("button", attributes, isOdd(bar) && "≠ ", label);
    barOf.set(element, bar);
    return element;
  }

  function markSelected() {
    const current = [...barOf.keys()].find((element) => barOf.get(element).members.includes(selected));
    const stop = current ?? chart.firstChild;
    for (const each of barOf.keys())
      filled(each, { "aria-current": each === current, tabindex: each === stop ? 0 : -1 });
    zoomIn.disabled = selected === top || !selected.children.length;
    zoomOut.disabled = top === scopes.root;
  }

  function draw() {
    if (!chart.clientWidth) return;
    // The bar or the button that has the focus may be gone or disabled afterwards.
    const hadFocus = element.querySelector("button:focus");
    const bars = flameBars(top, size.of, chart.clientWidth);
    barOf.clear();
    refilled(chart, bars.map(barButton));
    chart.style = `--bar: ${BAR.height}px; --rows: ${largest(bars.map((bar) => bar.row + 1))}`;
    readout.textContent = bars.length
      ? "Point at a bar to read it, click to select it, and double-click to zoom."
      : `There are no ${size.title} here.`;
    markSelected();
    if (hadFocus) chart.querySelector("[tabindex='0']")?.focus({ preventScroll: true });
  }

  function show(scope, place) {
    const wanted = [scopes.around(place.zoom ?? "/"), SIZES[sizeMenu.chosen(place)], COLOURS[colourMenu.chosen(place)]];
    const isSame = [top, size, colour].every((shown, index) => shown === wanted[index]);
    [selected, top, size, colour] = [scope, ...wanted];
    if (isSame) return markSelected();
    const keys = Object.entries(colour.legend(view.nodes)).map(([meaning, style]) => swatch("tint", meaning, style));
    refilled(legend, keys, odd.length > 0 && swatch("odd", "≠ differs from its siblings"));
    assumption.hidden = size !== SIZES.operations;
    draw();
  }

  const titles = (options) => Object.fromEntries(Object.entries(options).map(([key, { title }]) => [key, title]));
  const sizeMenu = menu("Size", "size", titles(SIZES));
  const colourMenu = menu("Colour", "colour", titles(usefulColours(view, scopes)));
  const zoomIn = button("Zoom to selection", () => address.go(zoomTo(selected)));
  const zoomOut = button("Show all", () => address.go(zoomTo(scopes.root)));
  const chart = html("div", { class: "chart", role: "group", "aria-label": "Flame chart" });
  const [legend, readout, assumption] = [box("line faint"), html("p", { class: "readout" }), operationsNote(view)];
  const odd = scopes.all.filter((scope) => scope.usual).map((scope) => scope.name);
  const oddLinks = paged(box("line", span("faint", "Unlike their siblings:")), odd, (name) => scopeLink(name), {
    size: 6,
  });
  const element = card(
    "flame",
    "The whole model",
    box("line", sizeMenu.element, colourMenu.element, zoomIn, zoomOut, legend),
    whenSized(walkable(chart, ".bar", barMoves(barOf)), draw),
    readout,
    assumption,
    odd.length > 0 && oddLinks,
  );
  return { element, show, draw };
}
