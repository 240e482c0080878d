// Shows where in a tensor the error lies, and the distributions of the result and of its reference.

const SHADED_DECADES = 3;

// The indices that a cell stands for, where `cells` of them cover an axis.
function stretch(cell, cells, size) {
  const [first, last] = [Math.floor((cell * size) / cells), Math.floor(((cell + 1) * size) / cells) - 1];
  return first === last ? `${first}` : `${first}–${last}`;
}

// A path for each shade, not an element for each cell. `place` names a cell.
function heatMap(grid, most, label, place, readout) {
  const shade = (error) =>
    error == null ? "stray" : Math.ceil(clamped(1 + Math.log10(error / most) / SHADED_DECADES || 0, 0, 1) * 12) / 12;
  const cells = grid.flatMap((row, y) => row.map((error, x) => ({ shade: shade(error), d: `M${x},${y}h1v1h-1z` })));
  const paths = [...Map.groupBy(cells, (cell) => cell.shade)].map(([value, same]) =>
    svg("path", {
      d: same.map((cell) => cell.d).join(""),
      ...(value === "stray" ? { class: value } : { opacity: value ** 2 }),
    }),
  );
  const pointermove = (event) => {
    const { left, top, width, height } = image.getBoundingClientRect();
    const index = (share, length) => clamped(Math.floor(share * length), 0, length - 1);
    const [x, y] = [
      index((event.clientX - left) / width, grid[0].length),
      index((event.clientY - top) / height, grid.length),
    ];
    readout.textContent = `${place(x, y)}: ${grid[y][x] == null ? "NaN or infinity" : `error up to ${figure(grid[y][x])}`}`;
  };
  const frame = { viewBox: `0 0 ${grid[0].length} ${grid.length}`, preserveAspectRatio: "none" };
  const image = svg(
    "svg",
    { class: `heat${grid.length > 1 ? " plane" : ""}`, ...frame, role: "img", "aria-label": label, pointermove },
    paths,
  );
  return image;
}

const ends = (first, middle, last) => box("ends faint", span("", first), span("", middle), span("", last));

function errorPlaces({ shape, wrong, axes, plane, grid, worst, got, wanted }) {
  const most = largest(axes[0].cells);
  const readout = html("p", { class: "readout faint" }, "Point at a cell to read it.");
  const along = (axis, cell) => `axis ${axis}, index ${stretch(cell, axes[axis].cells.length, shape[axis])}`;
  const indices = ({ wrong: some, runs }, axis) => {
    if (some === shape[axis]) return `all ${number(some)}`;
    const spans = runs.map(([first, last]) => (first === last ? first : `${first}–${last}`));
    return spans.length
      ? `only ${spans.join(", ")} of ${number(shape[axis])}`
      : `${number(some)} of ${number(shape[axis])}`;
  };
  const strip = (errors, axis) => [
    `axis ${axis}`,
    box(
      "strip",
      heatMap([errors.cells], most, `Error along axis ${axis}`, (x) => along(axis, x), readout),
      span("", indices(errors, axis)),
    ),
  ];
  const [down, across] = plane;
  const elements = shape.reduce((product, size) => product * size);
  return html(
    "figure",
    { class: "stack tight places" },
    html("figcaption", {}, `The absolute error over the shape [${shape.join(", ")}]`),
    html(
      "p",
      {},
      `${number(wrong)} of ${count(elements, "element")} are beyond the tolerance. The worst is at [${worst.join(", ")}]: ${got.at_worst}, where the reference has ${wanted.at_worst}.`,
    ),
    plane.length > 1 &&
      grid.length > 1 && [
        box(
          "plane-with-axis",
          box("down faint", span("", "0"), span("", `axis ${down}`), span("", `${shape[down] - 1}`)),
          box(
            "",
            heatMap(
              grid,
              most,
              `Error over axes ${down} and ${across}`,
              (x, y) => `${along(down, y)}; ${along(across, x)}`,
              readout,
            ),
            ends("0", `axis ${across}`, `${shape[across] - 1}`),
          ),
        ),
      ],
    facts(axes.map(strip)),
    box(
      "line faint",
      most > 0 && span("key", `≤ ${figure(most / 10 ** SHADED_DECADES)}`, span("swatch ramp"), figure(most)),
      axes[0].cells.includes(null) && swatch("stray", "NaN or infinity"),
    ),
    readout,
  );
}

// Each side's bars have the other's outline on them, as two histograms may differ too little to tell apart.
function distributions({ span: [low, high], got, wanted }) {
  const tallest = largest([...got.bars, ...wanted.bars], 1);
  const outline = (bars) =>
    `M0,100${bars.map((height) => `V${(100 - (98 * height) / tallest).toFixed(1)}h1`).join("")}V100`;
  const end = (value) => `${Number(value.toPrecision(3))}`;
  const side = (title, classes, own, other) =>
    box(
      "stack tight",
      swatch(classes, title),
      svg(
        "svg",
        {
          class: `histogram ${classes}`,
          viewBox: `0 0 ${own.bars.length} 100`,
          preserveAspectRatio: "none",
          role: "img",
          "aria-label": `Histogram: ${title}`,
        },
        svg("path", { class: "own", d: outline(own.bars) }),
        svg("path", { class: "other", d: outline(other.bars) }),
      ),
      ends(end(low), "", end(high)),
      facts([...Object.entries(own.figures), ["not finite", own.not_finite && number(own.not_finite)]]),
    );
  return html(
    "figure",
    { class: "stack tight distributions" },
    html("figcaption", {}, "The values, each side with the other's outline"),
    box("pair", side("reference", "accent", wanted, got), side("converted", "bad", got, wanted)),
  );
}

const errorMap = (map) => box("sides tensor", errorPlaces(map), distributions(map));
