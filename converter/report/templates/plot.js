// Plots each block's error against its place in the graph. Two paths hold all points, however many there are.

const PLOT = { height: 170, left: 52, right: 10, top: 10, bottom: 8 };

function errorPlot({ blocks, faults }) {
  const powers = blocks
    .flatMap((block) => [block.local, block.accumulated])
    .filter(Boolean)
    .map(Math.log10);
  const high = Math.ceil(largest(powers, -6));
  const low = Math.max(Math.floor(powers.reduce((a, b) => Math.min(a, b), high - 2)), high - 16);
  const tall = PLOT.height - PLOT.top - PLOT.bottom;
  const inner = () => frame.clientWidth - PLOT.left - PLOT.right;
  const x = (index, width = inner()) => PLOT.left + (width * (index + 0.5)) / blocks.length;
  const y = (error) => PLOT.top + (tall * (high - Math.max(Math.log10(error), low))) / (high - low);
  const faulty = new Set(faults.map((fault) => fault.node));
  const cursor = svg("path", { class: "untouched" });
  let current = Math.max(
    blocks.findIndex((block) => faulty.has(block.node)),
    0,
  );

  function draw() {
    const width = inner();
    const points = (key) =>
      blocks.flatMap((block, index) =>
        block[key] == null ? [] : `${x(index, width).toFixed(1)},${y(block[key]).toFixed(1)}`,
      );
    const path = (classes, d) => d && svg("path", { class: classes, d });
    const axis = [];
    for (let power = low; power <= high; power += Math.ceil((high - low) / 7)) {
      const [level, label] = [y(10 ** power), `${power === low ? "≤" : ""}1e${power}`];
      axis.push(path("grid", `M${PLOT.left},${level} h${width}`));
      axis.push(svg("text", { x: PLOT.left - 6, y: level + 4, "text-anchor": "end" }, label));
    }
    const dots = points("local").map((point) => `M${point} h0`);
    const line = points("accumulated").map((point, index) => (index ? "L" : "M") + point);
    // A fault without a figure is a NaN or another shape, which is worse than any.
    const mark = (block, index) =>
      faulty.has(block.node) &&
      svg("circle", { class: "faulty", cx: x(index, width), cy: y(block.local ?? 10 ** high), r: 6 });
    refilled(image, axis, path("local", dots.join("")), path("accumulated", line.join("")), blocks.map(mark), cursor);
  }

  function pointAt(index) {
    current = clamped(index, 0, blocks.length - 1);
    const { scope, op_type, local, accumulated, tolerance } = blocks[current];
    cursor.setAttribute("d", `M${x(current)},${PLOT.top} v${tall}`);
    const errors = `local ${figure(local)} (limit ${figure(tolerance)}), accumulated ${figure(accumulated)}`;
    readout.textContent = `${op_type} in ${scope}: ${errors}`;
    filled(frame, { "aria-valuenow": current, "aria-valuetext": readout.textContent });
  }

  const open = () => address.go({ scope: blocks[current].scope }, { follow: true });
  const pointermove = (event) =>
    pointAt(Math.floor(((event.clientX - frame.getBoundingClientRect().left - PLOT.left) / inner()) * blocks.length));
  const keydown = (event) => {
    const tenth = Math.ceil(blocks.length / 10);
    const steps = { ArrowLeft: -1, ArrowRight: 1, PageUp: -tenth, PageDown: tenth, Home: -Infinity, End: Infinity };
    const step = steps[event.key];
    if (event.key === "Enter") open();
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    pointAt(current + step);
  };
  const image = svg("svg", { width: "100%", height: PLOT.height, "aria-hidden": true });
  const slider = {
    role: "slider",
    tabindex: 0,
    "aria-label": "Block",
    "aria-valuemin": 0,
    "aria-valuemax": blocks.length - 1,
    "aria-valuenow": current,
  };
  const events = { pointermove, pointerdown: pointermove, click: open, keydown, focus: () => pointAt(current) };
  const frame = html("div", { class: "plot", ...slider, ...events }, image);
  const readout = html(
    "p",
    { class: "readout faint" },
    "Blocks run from inputs (left) to outputs (right). Point at one to read it, and click to open its scope.",
  );
  const legend = [
    swatch("accumulated", "accumulated"),
    swatch("local", "local: on the reference's inputs"),
    faults.length > 0 && swatch("faulty", "faulty"),
  ];
  return card(
    "depth",
    "Relative error along the depth of the model",
    box("line faint", legend),
    whenSized(frame, draw),
    readout,
  );
}
