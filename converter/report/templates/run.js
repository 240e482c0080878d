// The page for a regression run, and the start of either page.

const CHANGE_TONES = { regression: "bad", improvement: "good", note: "untouched" };

function runPage({ title, summary, rows }) {
  const opened = box("");
  const open = (row) => opened.replaceChildren(modelPage(row.view, row.key));
  const name = (row) => {
    if (!row.view) return row.key;
    return link(row.key, () => {
      open(row);
      opened.scrollIntoView();
    });
  };
  const cells = (row) => [
    name(row),
    [badge(row.status), row.message && box("faint", row.message)],
    figure(row.error),
    Object.entries(row.fusions).map(([op, number]) => `${op} × ${number}`).join(", "),
    row.conversion_seconds == null ? "–" : `${row.conversion_seconds.toFixed(1)} s`,
    row.latency == null ? "–" : `${(row.latency * 1000).toFixed(2)} ms`,
  ];
  const changes = rows.flatMap((row) => row.changes.map((change) => ({ row, ...change })));
  const changeCells = ({ row, kind, text }) => [name(row), badge(kind, CHANGE_TONES[kind]), text];
  const first = rows.find((row) => row.view && !row.ok) ?? rows.find((row) => row.view);
  if (first) open(first);
  return box(
    "stack",
    box("line", html("h1", {}, title), badge(rows.every((row) => row.ok) ? "passed" : "failed"), span("faint", summary)),
    changes.length > 0 && card("Changes from the baseline", table(["model", "", "change"], changes, changeCells)),
    card("Models", table(["model", "result", "rel. error", "fusions", "conversion", "latency"], rows, cells)),
    opened,
  );
}

const data = JSON.parse(document.getElementById("data").textContent);
document.getElementById("report").append(data.run ? runPage(data.run) : modelPage(data.model));
