// Turns a list of nodes into a graph of labelled boxes, which dagre lays out.

const LABEL = { font: "12px system-ui, sans-serif", line: 15, padding: 9, longest: 28 };
const SPACING = { nodesep: 14, edgesep: 8, ranksep: 18, marginx: 6, marginy: 6 };
const MOST_IN_ROW = 8;

const ruler = Object.assign(html("canvas").getContext("2d"), { font: LABEL.font });

// PyTorch calls the result of "/block/Add" "/block/Add_output_0", which becomes "Add:0".
function shortName(name) {
  const last = name.slice(name.lastIndexOf("/") + 1) || name;
  const short = last.replace(/_output(?:_(\d+))?$/, (_, port = 0) => `:${port}`);
  return short.length > LABEL.longest ? `…${short.slice(1 - LABEL.longest)}` : short;
}

// The ops, with the values that enter and leave them. `context` knows what they need of the rest of the model.
function graphOf(nodes, context, withFullNames, rankdir) {
  const graph = new dagre.graphlib.Graph().setGraph({ ...SPACING, rankdir });
  const typed = (name) => box("", code(name), " ", span("faint", context.typeOf(name)));
  const listed = (names) => names.length > 0 && names.map(typed);
  const operands = (node) => node.inputs.filter((name) => !node.constants.includes(name));

  function add(vertex) {
    const id = `v${graph.nodeCount()}`;
    const width = Math.max(...vertex.lines.map((line) => ruler.measureText(line).width)) + 2 * LABEL.padding;
    graph.setNode(id, { ...vertex, width, height: vertex.lines.length * LABEL.line + 7 });
    return id;
  }
  function addValue(name, role) {
    const lines = withFullNames ? [name, context.typeOf(name)].filter(Boolean) : [shortName(name)];
    return add({ name, tone: "value", lines, details: () => [[role, typed(name)]] });
  }
  function addOp(node) {
    const details = () => [
      [node.op_type, code(node.name)],
      ["reads", listed(operands(node))],
      ["constants", listed(node.constants)],
      ["gives", listed(node.outputs)],
    ];
    const lines = withFullNames ? [node.op_type, node.name] : [node.op_type];
    return add({ name: node.name, tone: context.toneOf(node), lines, details });
  }

  const ids = new Map(nodes.map((node) => [node, addOp(node)]));
  const makers = new Map(nodes.flatMap((node) => node.outputs.map((name) => [name, ids.get(node)])));
  const read = new Set(nodes.flatMap(operands));
  for (const [name, id] of makers) {
    if (!read.has(name) || context.isReadOutside(name)) graph.setEdge(id, addValue(name, "result"), {});
  }
  for (const name of read) if (!makers.has(name)) makers.set(name, addValue(name, "input"));
  for (const [node, id] of ids) for (const name of operands(node)) graph.setEdge(makers.get(name), id, {});
  dagre.layout(graph);
  return graph;
}

// From the top down, unless that is too wide for the window and from left to right is narrower.
function laidOut(nodes, context, withFullNames) {
  const width = (graph) => graph.graph().width;
  const down = graphOf(nodes, context, withFullNames, "TB");
  // Only a few nodes can lie in a row, and a second layout of many would take long.
  if (width(down) < innerWidth || nodes.length > MOST_IN_ROW) return down;
  const across = graphOf(nodes, context, withFullNames, "LR");
  return width(across) < width(down) ? across : down;
}
