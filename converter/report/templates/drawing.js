// Draws nodes as a graph that can be zoomed, dragged and walked with the arrow keys.

const MOST_DRAWN = 400;
const TALLEST_DRAWING = 860;
const ZOOM = { least: 0.02, legible: 0.75, most: 4, step: 1.25 };

// A smooth line through dagre's points, with a head at its end.
function arrow({ points }) {
  const at = ({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`;
  const between = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  const bends = points.slice(1, -1).map((point, index) => `Q${at(point)} ${at(between(point, points[index + 2]))}`);
  const [before, end] = points.slice(-2);
  const angle = Math.atan2(end.y - before.y, end.x - before.x);
  const barb = (turn) => at({ x: end.x - 5 * Math.cos(angle + turn), y: end.y - 5 * Math.sin(angle + turn) });
  const head = `M${barb(0.5)} L${at(end)} L${barb(-0.5)}`;
  return svg("path", { d: `M${at(points[0])} ${bends.join(" ")} L${at(end)} ${head}` });
}

function picture(graph, caption, readout) {
  function shape({ name, tone, lines, details, x, y, width, height }, index) {
    const control = { role: "img", "aria-label": lines.join(" "), tabindex: index ? -1 : 0 };
    const focus = () => refilled(readout, facts(details()));
    return svg(
      "g",
      { class: `vertex ${tone}`, transform: `translate(${x},${y})`, ...control, focus },
      svg("title", {}, name),
      svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: tone === "value" ? 11 : 4 }),
      lines.map((line, row) => svg("text", { y: (row - (lines.length - 1) / 2) * LABEL.line }, line)),
    );
  }
  const vertices = graph.nodes().map((id) => graph.node(id));
  const arrows = graph.edges().map((edge) => arrow(graph.edge(edge)));
  const viewBox = `0 0 ${graph.graph().width} ${graph.graph().height}`;
  const attributes = { viewBox, style: `font: ${LABEL.font}`, role: "group", "aria-label": caption };
  vertices.sort((a, b) => a.y - b.y || a.x - b.x);
  return walkable(svg("svg", attributes, arrows, vertices.map(shape)), ".vertex");
}

// A window on a picture. It opens with the whole picture in sight, unless that would be too small to read.
function zoomable(image) {
  const { width, height } = image.viewBox.baseVal;
  const fittingWidth = () => Math.min(1, frame.offsetWidth / width);
  const fitting = () => Math.min(fittingWidth(), TALLEST_DRAWING / height);
  let scale = 1;

  // The point (x, y) of the window stays where it is.
  function zoomTo(wanted, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const growth = clamped(wanted, ZOOM.least, ZOOM.most) / scale;
    const [left, top] = [(frame.scrollLeft + x) * growth - x, (frame.scrollTop + y) * growth - y];
    scale *= growth;
    filled(image, { width: Math.floor(width * scale), height: Math.floor(height * scale) });
    frame.scrollTo(left, top);
  }
  function open() {
    zoomTo(fitting() >= ZOOM.legible ? fitting() : Math.max(fittingWidth(), ZOOM.legible));
    const start = image.querySelector(".vertex").transform.baseVal[0].matrix.e;
    frame.scrollTo(start * scale - frame.clientWidth / 2, 0);
  }
  function wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = frame.getBoundingClientRect();
    zoomTo(scale * ZOOM.step ** clamped(-event.deltaY / 50, -1, 1), event.clientX - left, event.clientY - top);
  }
  function pointermove({ buttons, pointerType, movementX, movementY }) {
    if (buttons && pointerType === "mouse") frame.scrollBy(-movementX, -movementY);
  }

  // Until it has a width it takes about its final height, so that the page below does not jump.
  filled(image, { width: 0, height });
  const frame = html("div", { class: "frame", style: `max-height: ${TALLEST_DRAWING}px`, wheel, pointermove }, image);
  const controls = [
    button("−", () => zoomTo(scale / ZOOM.step), { "aria-label": "Zoom out" }),
    button("+", () => zoomTo(scale * ZOOM.step), { "aria-label": "Zoom in" }),
    button("Fit", () => zoomTo(fitting())),
  ];
  return { element: whenSized(box("", frame), open), controls };
}

function drawing(caption, nodes, context, withFullNames) {
  const title = span("title", `${caption}: ${count(nodes.length, "node")}`);
  if (!nodes.length || nodes.length > MOST_DRAWN) {
    const ops = nodes.length > 0 && remark(`Too many to draw: ${opCounts(nodes)}`);
    return html("figure", { class: "drawing" }, html("figcaption", {}, title), ops);
  }
  const graph = laidOut(nodes, context, withFullNames);
  const readout = html("div", { class: "readout", "aria-live": "polite" });
  const { element, controls } = zoomable(picture(graph, caption, readout));
  // Two drawings share a line if that shrinks them only a little.
  const style = `flex-basis: ${Math.ceil(graph.graph().width * 0.9)}px`;
  return html("figure", { class: "drawing", style }, html("figcaption", {}, title, controls), element, readout);
}

// Drawings side by side. `sides` has the nodes of each by its caption.
function drawings(sides, context) {
  const figures = box("sides");
  const side = ([caption, nodes]) => drawing(caption, nodes, context, toggle.checked);
  const draw = () => refilled(figures, Object.entries(sides).map(side));
  const toggle = html("input", { type: "checkbox", change: draw });
  const help = span("faint", "Select a node for its names and types. Ctrl and the wheel zoom.");
  return box("stack tight", box("line", html("label", {}, toggle, " Full names"), help), draw());
}
