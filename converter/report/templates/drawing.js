// Draws the nodes of a fusion from top to bottom, each in the first row below all that it reads.

const MOST_DRAWN = 300;
const CELL = { width: 96, height: 22, across: 108, down: 34 };

function vertices(nodes) {
  const all = [];
  const makers = new Map();
  const read = new Set(nodes.flatMap((node) => node.inputs));
  const add = (label, title, kind, sources) => {
    const row = sources.reduce((lowest, source) => Math.max(lowest, source.row + 1), 0);
    all.push({ label, title, kind, sources, row });
    return all.at(-1);
  };
  const value = (name, sources) => add(shortened(name, 13), name, "value", sources);
  for (const node of nodes) {
    const operands = [...new Set(node.inputs)].filter((name) => !node.constants.includes(name));
    for (const name of operands) if (!makers.has(name)) makers.set(name, value(name, []));
    const title = [node.name, ...node.constants.map((name) => `constant ${name}`)].join("\n");
    const vertex = add(shortened(node.op_type, 16), title, "op", operands.map((name) => makers.get(name)));
    for (const name of node.outputs) {
      makers.set(name, vertex);
      if (!read.has(name)) value(name, [vertex]);
    }
  }
  // An input sits just above its first reader, not at the very top.
  for (const vertex of all.filter((each) => each.kind === "value" && !each.sources.length)) {
    vertex.row = Math.min(...all.filter((each) => each.sources.includes(vertex)).map((each) => each.row)) - 1;
  }
  return all;
}

function place(all) {
  const rows = [];
  for (const vertex of all) (rows[vertex.row] ??= []).push(vertex);
  const width = Math.max(...rows.map((row) => row.length).filter(Boolean)) * CELL.across + 90;
  const pull = ({ sources }) => (sources.length ? sources.reduce((sum, { x }) => sum + x, 0) / sources.length : width);
  rows.forEach((row, depth) => {
    row.sort((a, b) => pull(a) - pull(b));
    row.forEach((vertex, index) => {
      vertex.x = width / 2 + (index - (row.length - 1) / 2) * CELL.across;
      vertex.y = depth * CELL.down + CELL.height / 2 + 2;
    });
  });
  return { width, height: (rows.length - 1) * CELL.down + CELL.height + 4 };
}

function edge(from, to) {
  const rows = to.row - from.row;
  if (rows > 1 && Math.abs(from.x - to.x) < CELL.across) {
    // It goes round the nodes between them.
    const side = from.row % 2 ? 1 : -1;
    const [start, end] = [from.x + (side * CELL.width) / 2, to.x + (side * CELL.width) / 2];
    const bulge = side * Math.min(14 + 8 * rows, 60);
    return svg("path", { d: `M${start},${from.y} C${start + bulge},${from.y} ${end + bulge},${to.y} ${end},${to.y}` });
  }
  const [top, bottom] = [from.y + CELL.height / 2, to.y - CELL.height / 2];
  return svg("path", { d: `M${from.x},${top} C${from.x},${bottom} ${to.x},${top} ${to.x},${bottom}` });
}

function drawing(caption, nodes, opClass) {
  const title = html("figcaption", {}, `${caption}: ${count(nodes.length, "node")}`);
  if (!nodes.length || nodes.length > MOST_DRAWN) {
    const ops = [...tally(nodes, (node) => node.op_type)].map(([op, number]) => `${op} × ${number}`);
    return html("figure", {}, title, ops.join(", "));
  }
  const all = vertices(nodes);
  const shapes = (vertex) =>
    svg(
      "g",
      { class: vertex.kind === "op" ? opClass : "value", transform: `translate(${vertex.x},${vertex.y})` },
      svg("title", {}, vertex.title),
      svg("rect", { x: -CELL.width / 2, y: -CELL.height / 2, width: CELL.width, height: CELL.height, rx: vertex.kind === "op" ? 4 : 11 }),
      svg("text", {}, vertex.label),
    );
  const picture = svg("svg", { class: "drawing", role: "img", "aria-label": caption, ...place(all) });
  filled(picture, {}, [all.map((to) => to.sources.map((from) => edge(from, to))), all.map(shapes)]);
  return html("figure", {}, title, box("scroll", picture));
}
