// The whole model as a flame chart: each scope is a bar below its parent. Siblings of one kind fold into one bar.

const FLAME = { row: 26, mostRows: 9, narrowest: 5, narrowestLabelled: 24 };
const SIZES = {
  nodes: { title: "nodes before fusion", of: (node) => node.stoodFor, text: (total) => count(total, "node") },
  weights: { title: "weights", of: (node) => node.weights, text: (total) => prefixed(total, "B") },
  operations: {
    title: "operations",
    of: (node) => node.operations ?? 0,
    text: (total) => `${compact(total)} operations`,
  },
};
const TYPE_HUES = { float32: 255, float16: 150, bfloat16: 190, float64: 305, int8: 70, uint8: 40, int4: 5, uint4: 340 };

const tinted = (tone, strength) => `--tone: var(--${tone}-area); --strength: ${strength}`;
const typeTint = (type) =>
  Object.hasOwn(TYPE_HUES, type) || type.includes("float")
    ? `--tone: oklch(0.68 0.16 ${TYPE_HUES[type] ?? 110}); --strength: 0.9`
    : tinted("faint", 0.3);

// Each gives the style of a bar with the words for it, and a legend. `size` measures a node.
const COLOURS = {
  fusion: {
    title: "fusion",
    paint({ nodes, scopes }, size) {
      const share = sum(nodes, (node) => node.isFused && size(node)) / sum(nodes, size);
      const refused = scopes.filter((scope) => scope.status === "refused").length;
      const words = `${percent(share)} in fused ops${refused ? `, ${count(refused, "scope")} not fused` : ""}`;
      const isMostlyRefused = refused && (!share || scopes[0].status === "refused");
      return [
        isMostlyRefused ? tinted("warn", 0.9) : share ? tinted("good", 0.15 + 0.85 * share) : tinted("faint", 0.2),
        words,
      ];
    },
    legend: () => [
      swatch("tint", "fused", tinted("good", 1)),
      swatch("tint", "partly", tinted("good", 0.4)),
      swatch("tint", "a pass left it unfused", tinted("warn", 0.9)),
      swatch("tint", "plain ops", tinted("faint", 0.2)),
    ],
  },
  error: {
    title: "error",
    paint({ scopes }) {
      const faults = sum(scopes, (scope) => scope.faults.length);
      if (faults) return [tinted("bad", 1), count(faults, "fault")];
      const blocks = scopes.flatMap((scope) => scope.blocks).filter((block) => block.local != null);
      if (!blocks.length) return [tinted("faint", 0.6), "not compared"];
      const share = largest(blocks.map((block) => block.tolerance && block.local / block.tolerance));
      return [
        tinted("accent", clamped(1 + Math.log10(share) * 0.4, 0.2, 1)),
        `local error up to ${percent(share)} of its limit`,
      ];
    },
    legend: () => [
      swatch("tint", "faulty", tinted("bad", 1)),
      swatch("tint", "local error at its limit", tinted("accent", 1)),
      swatch("tint", "a hundredth of it, or less", tinted("accent", 0.2)),
      swatch("tint", "not compared", tinted("faint", 0.6)),
    ],
  },
  type: {
    title: "element type",
    paint({ nodes }, size) {
      const totals = [...tally(nodes, (node) => node.element_type, size)].filter(([, total]) => total);
      return [
        typeTint(totals[0][0]),
        totals.map(([type, total]) => `${percent(total / sum(nodes, size))} ${type}`).join(", "),
      ];
    },
    legend: (nodes) =>
      [...tally(nodes, (node) => node.element_type).keys()].map((type) => swatch("tint", type, typeTint(type))),
  },
};

// The bars under `top`, each before those inside it. `left` and `width` are in pixels.
function flameBars(top, size, width) {
  const bar = (members, more) => {
    const scopes = members.flatMap(descendants);
    const nodes = scopes.flatMap((scope) => scope.nodes);
    return {
      members,
      scopes,
      nodes,
      total: sum(nodes, size),
      label: more ? `${number(more)} more` : rangeLabel(members),
      more,
    };
  };
  const bars = lineage(top).map((scope, row) => ({ ...bar([scope]), row, left: 0, width }));
  const [scale, lastRow] = [width / bars.at(-1).total, bars.length - 1 + FLAME.mostRows - 1];
  function addChildren(parent) {
    const kinds = [
      ...Map.groupBy(
        parent.members.flatMap((scope) => scope.children),
        (child) => child.kind,
      ).values(),
    ];
    const children = kinds.map((members) => bar(members)).filter((child) => child.total);
    const { wide = [], slim = [] } = Object.groupBy(children, (child) =>
      child.total * scale < FLAME.narrowest ? "slim" : "wide",
    );
    const rest = slim.length
      ? bar(
          slim.flatMap((child) => child.members),
          slim.length,
        )
      : null;
    let { left } = parent;
    for (const child of rest?.total * scale >= FLAME.narrowest ? [...wide, rest] : wide) {
      bars.push(Object.assign(child, { parent, row: parent.row + 1, left, width: child.total * scale }));
      left += child.width;
      if (child.row < lastRow && !child.more) addChildren(child);
    }
  }
  if (bars.at(-1).total) addChildren(bars.at(-1));
  return bars.filter((each) => each.total);
}

function flameChart(view, scopes) {
  const titles = (options) => Object.fromEntries(Object.entries(options).map(([key, { title }]) => [key, title]));
  const { error, ...uncompared } = COLOURS;
  const colours = scopes.root.within.faulty ? { error, ...uncompared } : view.check.localisation ? COLOURS : uncompared;
  const [sizeMenu, colourMenu] = [menu("Size", "size", titles(SIZES)), menu("Colour", "colour", titles(colours))];
  const barOf = new Map();
  let [top, selected, size, colour] = [];

  function barButton(bar) {
    const [style, words] = colour.paint(bar, size.of);
    const [first] = bar.members;
    const odd = bar.members.find((scope) => scope.usual && !bar.more);
    const path = bar.more
      ? `${bar.label} in ${first.parent.name}`
      : [
          ...lineage(first)
            .slice(0, -1)
            .map((scope) => scope.part),
          bar.label,
        ].join("/");
    const copies = bar.members.length > 1 && !bar.more ? ` in ${bar.members.length} alike` : "";
    const description = `${path}: ${size.text(bar.total)}${copies}, ${words}${odd ? ". It differs from its siblings" : ""}`;
    const describe = () => (readout.textContent = description);
    // In a folded bar, the scope to open is the one beside the selection.
    const nearest = () => {
      const around = new Set(lineage(selected));
      const kinship = (scope) => lineage(scope).filter((each) => around.has(each)).length;
      return bar.members.reduce((best, scope) => (kinship(scope) > kinship(best) ? scope : best));
    };
    const isAbove = bar.row < lineage(top).length - 1;
    const element = html(
      "button",
      {
        class: `bar tint${odd ? " odd" : ""}`,
        style: `${style}; left: ${bar.left}px; width: ${bar.width}px; top: ${bar.row * FLAME.row}px; height: ${FLAME.row}px`,
        "aria-label": description,
        click: () => address.go({ scope: nearest().name, ...(isAbove && { zoom: first.parent && first.name }) }),
        dblclick: () => address.go({ zoom: (bar.more ? first.parent : nearest()).name }),
        pointerenter: describe,
        focus: describe,
      },
      odd && "≠ ",
      bar.width > FLAME.narrowestLabelled && (first.parent ? bar.label : view.name),
    );
    barOf.set(element, bar);
    return element;
  }

  function markSelected() {
    const holding = [...barOf].filter(([, bar]) => bar.members.includes(selected)).map(([element]) => element);
    for (const element of barOf.keys()) {
      filled(
        element,
        { "aria-current": holding.includes(element), tabindex: element === (holding[0] ?? chart.firstChild) ? 0 : -1 },
        [],
      );
    }
    zoomIn.disabled = selected === top || !selected.children.length;
    zoomOut.disabled = top === scopes.root;
  }

  function draw() {
    if (!chart.clientWidth) return;
    const hadFocus = element.contains(document.activeElement) && !document.activeElement.matches("select");
    const bars = flameBars(top, size.of, chart.clientWidth);
    barOf.clear();
    refilled(chart, bars.map(barButton));
    chart.style.height = `${(largest(bars.map((bar) => bar.row)) + 1) * FLAME.row}px`;
    readout.textContent = bars.length
      ? "Point at a bar to read it, click to select it, and double-click to zoom."
      : `There are no ${size.title} here.`;
    markSelected();
    if (hadFocus) chart.querySelector("[tabindex='0']")?.focus({ preventScroll: true });
  }

  function show(scope, place) {
    const wanted = [
      scopes.named(place.zoom ?? "/") ?? scopes.root,
      SIZES[sizeMenu.chosen(place)],
      COLOURS[colourMenu.chosen(place)],
    ];
    const isSame = [top, size, colour].every((shown, index) => shown === wanted[index]);
    [selected, top, size, colour] = [scope, ...wanted];
    if (isSame) return markSelected();
    refilled(legend, colour.legend(view.nodes), odd.length > 0 && swatch("odd", "≠ differs from its siblings"));
    assumption.hidden = size !== SIZES.operations;
    draw();
  }

  const find = (test) => [...barOf].filter(([, bar]) => test(bar)).map(([each]) => each);
  const beside = (by) => (from) => {
    const row = find((bar) => bar.row === barOf.get(from).row);
    return row[row.indexOf(from) + by];
  };
  const vertical = (by) => (from) => {
    const { row, left, width } = barOf.get(from);
    return find((bar) => bar.row === row + by && bar.left + bar.width > left + 0.5 && bar.left < left + width - 0.5)[0];
  };
  const moves = { ArrowLeft: beside(-1), ArrowRight: beside(1), ArrowUp: vertical(-1), ArrowDown: vertical(1) };
  const chart = walkable(html("div", { class: "chart", role: "group", "aria-label": "Flame chart" }), ".bar", moves);
  const zoomIn = button("Zoom to selection", () => address.go({ zoom: selected.parent && selected.name }));
  const zoomOut = button("Show all", () => address.go({ zoom: "" }));
  const [legend, readout] = [box("line faint"), html("p", { class: "readout" })];
  const odd = scopes.all.filter((scope) => scope.usual);
  const assumption = operationsNote(view);
  const element = card(
    "flame",
    "The whole model",
    box("line", sizeMenu.element, colourMenu.element, zoomIn, zoomOut, legend),
    whenSized(chart, draw),
    readout,
    assumption,
    odd.length > 0 &&
      box(
        "line",
        span("faint", "Unlike their siblings:"),
        paged(box("line"), odd, (scope) => scopeLink(scope.name), { size: 6 }),
      ),
  );
  return { element, show, draw };
}

function operationsNote({ assumed_sizes, nodes }) {
  const sizes = Object.entries(assumed_sizes).map(([name, size]) => `${name} = ${size}`);
  const unknown = nodes.filter((node) => node.operations == null).length;
  return remark(
    `Operations are counted from shapes${sizes.length ? `, with ${sizes.join(", ")}` : ""}. They are not measured time.`,
    unknown > 0 && ` Left out: ${count(unknown, "node")} with sizes that depend on data.`,
  );
}
