// Draws a list of nodes as a graph that can be zoomed, dragged and walked with the arrow keys. dagre lays it out.

const MOST_DRAWN = 400;
const DRAWING = {
  font: "12px system-ui, sans-serif",
  line: 15,
  padding: 9,
  longestLabel: 28,
  mostInRow: 8,
  tallest: 860,
};
const ZOOM = { least: 0.05, legible: 0.7, most: 4, step: 1.25 };

const ruler = Object.assign(html("canvas").getContext("2d"), { font: DRAWING.font });

// The ops, with the values that enter and leave them. `context.leaves` says if a value is needed outside these nodes.
function graphOf(nodes, context, withFullNames, rankdir) {
  const graph = new dagre.graphlib.Graph().setGraph({
    rankdir,
    nodesep: 14,
    edgesep: 8,
    ranksep: 18,
    marginx: 6,
    marginy: 6,
  });
  const typed = (name) => [code(name), context.types.has(name) && span("faint", ` ${context.types.get(name)}`)];
  const listed = (names) => names.length > 0 && names.map((name) => box("", typed(name)));
  function add(classes, lines, details) {
    const id = `v${graph.nodeCount()}`;
    const width =
      largest(
        lines.map((line) => ruler.measureText(line).width),
        24,
      ) +
      2 * DRAWING.padding;
    graph.setNode(id, { classes, lines, details, width, height: lines.length * DRAWING.line + 7 });
    return id;
  }
  function value(name, role) {
    // PyTorch calls the result of "/block/Add" "/block/Add_output_0", which is shown as "Add:0".
    const last = name.slice(name.lastIndexOf("/") + 1).replace(/_output(?:_(\d+))?$/, (_, port = 0) => `:${port}`) || name;
    const short = last.length > DRAWING.longestLabel ? `…${last.slice(1 - DRAWING.longestLabel)}` : last;
    const lines = withFullNames ? [name, context.types.get(name)].filter(Boolean) : [short];
    return add("value", lines, () => [[role, typed(name)]]);
  }

  const makers = new Map();
  const ids = nodes.map((node) => {
    const operands = node.inputs.filter((name) => !node.constants.includes(name));
    const id = add(context.toneOf(node), withFullNames ? [node.op_type, node.name] : [node.op_type], () => [
      [node.op_type, code(node.name)],
      ["reads", listed(operands)],
      ["constants", listed(node.constants)],
      ["gives", listed(node.outputs)],
    ]);
    for (const name of node.outputs) makers.set(name, id);
    return [id, operands];
  });
  const read = new Set(nodes.flatMap((node) => node.inputs));
  for (const [name, id] of [...makers]) {
    if (!read.has(name) || context.leaves(name)) graph.setEdge(id, value(name, "result"), {});
  }
  for (const [id, operands] of ids) {
    for (const name of operands) {
      if (!makers.has(name)) makers.set(name, value(name, "input"));
      graph.setEdge(makers.get(name), id, {});
    }
  }
  dagre.layout(graph);
  return graph;
}

// From the top down, unless that is too wide for the window and from left to right is narrower.
function fittingGraph(nodes, context, withFullNames) {
  const width = (graph) => graph.graph().width;
  const down = graphOf(nodes, context, withFullNames, "TB");
  // Only a few nodes can lie in a row, and a second layout of many would take long.
  if (width(down) < innerWidth || nodes.length > DRAWING.mostInRow) return down;
  const across = graphOf(nodes, context, withFullNames, "LR");
  return width(across) < width(down) ? across : down;
}

// A smooth line through dagre's points, with a head at its end.
function arrow({ points }) {
  const at = ({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`;
  const between = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  const bends = points.slice(1, -1).map((point, index) => `Q${at(point)} ${at(between(point, points[index + 2]))}`);
  const [before, end] = points.slice(-2);
  const angle = Math.atan2(end.y - before.y, end.x - before.x);
  const barb = (turn) => at({ x: end.x - 5 * Math.cos(angle + turn), y: end.y - 5 * Math.sin(angle + turn) });
  return svg("path", {
    d: `M${at(points[0])} ${bends.join(" ")} L${at(end)} M${barb(0.5)} L${at(end)} L${barb(-0.5)}`,
  });
}

function picture(graph, caption, describe) {
  const shape = ({ classes, lines, details, x, y, width, height }, index) =>
    svg(
      "g",
      {
        class: `vertex ${classes}`,
        transform: `translate(${x},${y})`,
        role: "img",
        "aria-label": lines.join(" "),
        tabindex: index ? -1 : 0,
        focus: () => describe(details()),
      },
      svg("title", {}, html("p", {}, details()[0][1]).textContent),
      svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: classes === "value" ? 11 : 4 }),
      lines.map((line, row) => svg("text", { y: (row - (lines.length - 1) / 2) * DRAWING.line }, line)),
    );
  const vertices = graph
    .nodes()
    .map((id) => graph.node(id))
    .sort((a, b) => a.y - b.y || a.x - b.x);
  const { width, height } = graph.graph();
  const frame = {
    viewBox: `0 0 ${width} ${height}`,
    style: `font: ${DRAWING.font}`,
    role: "group",
    "aria-label": caption,
  };
  const arrows = graph.edges().map((edge) => arrow(graph.edge(edge)));
  return walkable(svg("svg", frame, arrows, vertices.map(shape)), ".vertex");
}

// A window on a picture. It opens with the whole picture in sight, unless that would be too small to read.
function zoomable(image) {
  const { width, height } = image.viewBox.baseVal;
  let scale = 1;
  function zoomTo(wanted, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const growth = clamped(wanted, Math.min(ZOOM.least, fitting()), ZOOM.most) / scale;
    const [left, top] = [(frame.scrollLeft + x) * growth - x, (frame.scrollTop + y) * growth - y];
    scale *= growth;
    filled(image, { width: Math.floor(width * scale), height: Math.floor(height * scale) }, []);
    frame.scrollTo(left, top);
  }
  const fitting = () => Math.min(1, frame.offsetWidth / width, DRAWING.tallest / height);
  const wheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = frame.getBoundingClientRect();
    zoomTo(scale * ZOOM.step ** clamped(-event.deltaY / 50, -1, 1), event.clientX - left, event.clientY - top);
  };
  const pointermove = (event) =>
    event.buttons && event.pointerType === "mouse" && frame.scrollBy(-event.movementX, -event.movementY);
  const frame = html("div", { class: "frame", style: `max-height: ${DRAWING.tallest}px`, wheel, pointermove }, image);
  const element = whenSized(box("", frame), () => {
    zoomTo(Math.max(fitting(), ZOOM.legible));
    frame.scrollTo(0, 0);
    frame.scrollLeft =
      image.querySelector(".vertex").getBoundingClientRect().left -
      frame.getBoundingClientRect().left -
      frame.clientWidth / 3;
  });
  filled(image, { width: 0, height: Math.min(height, DRAWING.tallest) }, []);
  const controls = [
    button("−", () => zoomTo(scale / ZOOM.step), { "aria-label": "Zoom out" }),
    button("+", () => zoomTo(scale * ZOOM.step), { "aria-label": "Zoom in" }),
    button("Fit", () => zoomTo(fitting())),
  ];
  return { element, controls, width };
}

function drawing(caption, nodes, context, withFullNames) {
  const title = span("title", `${caption}: ${count(nodes.length, "node")}`);
  if (!nodes.length || nodes.length > MOST_DRAWN) {
    const ops = times(tally(nodes, (node) => node.op_type)).join(", ");
    return html(
      "figure",
      { class: "drawing" },
      html("figcaption", {}, title),
      nodes.length > 0 && remark(`Too many to draw: ${ops}`),
    );
  }
  const readout = html("div", { class: "readout", "aria-live": "polite" });
  const describe = (pairs) => refilled(readout, facts(pairs));
  const { element, controls, width } = zoomable(
    picture(fittingGraph(nodes, context, withFullNames), caption, describe),
  );
  const attributes = { class: "drawing", style: `flex-basis: ${Math.ceil((width * (1 + ZOOM.legible)) / 2)}px` };
  return html("figure", attributes, html("figcaption", {}, title, controls), element, readout);
}

// Drawings side by side, from pairs of a caption and its nodes.
function drawings(sides, context) {
  const figures = box("sides");
  const draw = () =>
    refilled(
      figures,
      sides.map(([caption, nodes]) => drawing(caption, nodes, context, toggle.checked)),
    );
  const toggle = html("input", { type: "checkbox", change: draw });
  const help = span("faint", "Select a node for its names and types. Ctrl and the wheel zoom.");
  return box("stack tight", box("line", html("label", {}, toggle, " Full names"), help), draw());
}
