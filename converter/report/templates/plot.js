// Plots each block's error against its place in the graph. Two paths hold all points, however many there are.

const PLOT = { width: 1240, height: 170, left: 52, right: 10, top: 10, bottom: 8 };

function errorPlot({ blocks, faults }, showScope) {
  const powers = blocks.flatMap((block) => [block.local, block.accumulated]).filter(Boolean).map(Math.log10);
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), -6));
  const low = Math.max(Math.floor(powers.reduce((a, b) => Math.min(a, b), high - 2)), high - 16);
  const [inner, tall] = [PLOT.width - PLOT.left - PLOT.right, PLOT.height - PLOT.top - PLOT.bottom];
  const x = (index) => PLOT.left + (inner * (index + 0.5)) / blocks.length;
  const y = (error) => PLOT.top + (tall * (high - Math.max(Math.log10(error), low))) / (high - low);
  const points = (key) =>
    blocks.flatMap((block, index) => (block[key] == null ? [] : `${x(index).toFixed(1)},${y(block[key]).toFixed(1)}`));
  const path = (classes, d) => d && svg("path", { class: classes, d });

  const axis = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / 7)) {
    axis.push(path("grid", `M${PLOT.left},${y(10 ** power)} h${inner}`));
    axis.push(svg("text", { x: PLOT.left - 6, y: y(10 ** power) + 4, "text-anchor": "end" }, `${power === low ? "≤" : ""}1e${power}`));
  }
  const faulty = new Set(faults.map((fault) => fault.node));
  const marks = blocks.map(
    (block, index) => faulty.has(block.node) && svg("circle", { class: "faulty", cx: x(index), cy: y(block.local), r: 6 }),
  );
  const cursor = svg("path", { class: "untouched" });
  const readout = box("readout faint", "Blocks run from inputs (left) to outputs (right). Point at one to read it, click to open its scope.");
  const pointed = (event) => {
    const frame = picture.getBoundingClientRect();
    const share = (((event.clientX - frame.left) * PLOT.width) / frame.width - PLOT.left) / inner;
    return Math.min(Math.max(Math.floor(share * blocks.length), 0), blocks.length - 1);
  };
  const pointermove = (event) => {
    const index = pointed(event);
    const { scope, op_type, local, accumulated, tolerance } = blocks[index];
    cursor.setAttribute("d", `M${x(index)},${PLOT.top} v${tall}`);
    readout.textContent = `${op_type} in ${scope}: local ${figure(local)} (limit ${figure(tolerance)}), accumulated ${figure(accumulated)}`;
  };
  const click = (event) => showScope(blocks[pointed(event)].scope);
  const picture = svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": "Error by depth", pointermove, click },
    axis,
    path("local", points("local").map((point) => `M${point} h0`).join("")),
    path("accumulated", points("accumulated").map((point, index) => (index ? "L" : "M") + point).join("")),
    marks,
    cursor,
  );
  const key = (classes, text) => span("faint", span(`dot ${classes}`), ` ${text}`);
  const legend = box(
    "line",
    key("accumulated", "accumulated"),
    key("local", "local: on the reference's inputs"),
    faults.length > 0 && key("faulty", "faulty"),
  );
  return card("Relative error along the depth of the model", legend, picture, readout);
}
