// Shows where in a tensor the error lies, and the distributions of the result and of its reference.

const SHADING = { decades: 3, steps: 12 };

const axisLabels = (classes, ...texts) =>
  box(
    `${classes} faint`,
    texts.map((text) => span("", `${text}`)),
  );

// The attributes of a cell. A stray NaN or infinity has no figure.
function shade(error, most) {
  if (error == null) return { class: "stray" };
  const depth = error && clamped(1 + Math.log10(error / most) / SHADING.decades, 0, 1);
  return { opacity: (Math.ceil(depth * SHADING.steps) / SHADING.steps) ** 2 };
}

// A path for each shade, not an element for each cell. `point` gets the column and the row under the pointer.
function heatMap(grid, most, attributes, point) {
  const [columns, rows] = [grid[0].length, grid.length];
  const cells = grid.flatMap((row, y) =>
    row.map((error, x) => ({ look: shade(error, most), d: `M${x},${y}h1v1h-1z` })),
  );
  const path = (same) => svg("path", { ...same[0].look, d: same.map((cell) => cell.d).join("") });
  function pointermove({ clientX, clientY, currentTarget }) {
    const { left, top, width, height } = currentTarget.getBoundingClientRect();
    const index = (share, length) => clamped(Math.floor(share * length), 0, length - 1);
    point(index((clientX - left) / width, columns), index((clientY - top) / height, rows));
  }
  const frame = { viewBox: `0 0 ${columns} ${rows}`, preserveAspectRatio: "none", role: "img", pointermove };
  return svg("svg", { ...frame, ...attributes }, groups(cells, (cell) => cell.look.opacity).map(path));
}

function wrongIndices({ wrong, runs }, size) {
  if (wrong === size) return `all ${number(size)}`;
  return `${runs.length ? `only ${runs.map(indexRange).join(", ")}` : number(wrong)} of ${number(size)}`;
}

function errorPlaces({ shape, wrong, axes, plane, grid, worst, got, wanted }) {
  const most = largest([...axes.flatMap((axis) => axis.cells), ...grid.flat()]);
  const readout = html("p", { class: "readout faint" }, "Point at a cell to read it.");
  function read(error, ...cells) {
    const start = (axis, cell) => Math.floor((cell * shape[axis]) / axes[axis].cells.length);
    const place = ([axis, cell]) => `axis ${axis}, index ${indexRange([start(axis, cell), start(axis, cell + 1) - 1])}`;
    const amount = error == null ? "NaN or infinity" : `error up to ${figure(error)}`;
    readout.textContent = `${cells.map(place).join("; ")}: ${amount}`;
  }
  function strip(errors, axis) {
    const attributes = { class: "heat", "aria-label": `Error along axis ${axis}` };
    const map = heatMap([errors.cells], most, attributes, (x) => read(errors.cells[x], [axis, x]));
    return [`axis ${axis}`, box("strip", map, span("", wrongIndices(errors, shape[axis])))];
  }
  function planeMap([down, across]) {
    const attributes = { class: "heat plane", "aria-label": `Error over axes ${down} and ${across}` };
    const map = heatMap(grid, most, attributes, (x, y) => read(grid[y][x], [down, y], [across, x]));
    const labels = (classes, axis) => axisLabels(classes, 0, `axis ${axis}`, shape[axis] - 1);
    return box("plane-with-axis", labels("down", down), box("", map, labels("ends", across)));
  }

  const elements = shape.reduce((product, size) => product * size);
  const ramp = span("key", `≤ ${figure(most / 10 ** SHADING.decades)}`, span("swatch ramp"), figure(most));
  return html(
    "figure",
    { class: "stack tight places" },
    html("figcaption", {}, `The absolute error over the shape [${shape.join(", ")}]`),
    paragraph(
      `Beyond the tolerance: ${number(wrong)} of ${count(elements, "element")}. `,
      `The worst is at [${worst.join(", ")}]: ${got.at_worst}, where the reference has ${wanted.at_worst}.`,
    ),
    grid.length > 1 && planeMap(plane),
    facts(axes.map(strip)),
    box("line faint", most > 0 && ramp, axes[0].cells.includes(null) && swatch("stray", "NaN or infinity")),
    readout,
  );
}

// Each side's bars have the other's outline on them, as two histograms may differ too little to tell apart.
function distributions({ span: [low, high], got, wanted }) {
  const tallest = largest([...got.bars, ...wanted.bars], 1);
  const step = (height) => `V${(100 - (98 * height) / tallest).toFixed(1)}h1`;
  const outline = (classes, { bars }) => svg("path", { class: classes, d: `M0,100${bars.map(step).join("")}V100` });
  function side(title, tone, own, other) {
    const frame = { viewBox: `0 0 ${own.bars.length} 100`, preserveAspectRatio: "none", role: "img" };
    const attributes = { class: `histogram ${tone}`, "aria-label": `Histogram: ${title}`, ...frame };
    return box(
      "stack tight",
      swatch(tone, title),
      svg("svg", attributes, outline("own", own), outline("other", other)),
      axisLabels("ends", rounded(low, 3), rounded(high, 3)),
      facts([...Object.entries(own.figures), ["not finite", own.not_finite && number(own.not_finite)]]),
    );
  }
  return html(
    "figure",
    { class: "stack tight distributions" },
    html("figcaption", {}, "The values, each side with the other's outline"),
    box("pair", side("reference", "accent", wanted, got), side("converted", "bad", got, wanted)),
  );
}

const errorMap = (map) => box("sides tensor", errorPlaces(map), distributions(map));
