// The page for a regression run: all models against the baseline, or one of them with its own report.

const CHANGE_TONES = { regression: "bad", improvement: "good", note: "untouched" };

// Leaves nothing of another model's selection in the address.
const placeOf = (model, scope) => ({ model, scope, find: "", status: "", zoom: "" });
const duration = (seconds) => (seconds < 0.1 ? `${rounded(seconds * 1000, 2)} ms` : `${rounded(seconds, 2)} s`);

function shift({ before, now, tone }, format) {
  const [was, is] = [before, now].map((value) => (value == null ? "–" : format(value)));
  return span(tone ? `shift toned ${tone}` : "shift", before == null || was === is ? is : `${was} → ${is}`);
}

function shiftWithRatio(figures, format) {
  const { before, now, tone } = figures;
  const ratio = now > before ? `${rounded(now / before, 2)}× more` : `${rounded(before / now, 2)}× less`;
  return [shift(figures, format), " ", tone && before && now && span("shift faint", ratio)];
}

function modelName({ key, view }) {
  return view && address.read().model !== inAddress(key) ? link(key, placeOf(key)) : key;
}

function resultsTable(rows) {
  const cells = (row) => [
    modelName(row),
    [badge(row.label), !row.ok && row.is_within_tolerance && box("faint", "within tolerance")],
    shiftWithRatio(row.error, figure),
    Object.entries(row.fusions).map(([op, counts]) => box("", `${op} `, shift(counts, number))),
    shiftWithRatio(row.conversion, duration),
    shiftWithRatio(row.run, duration),
  ];
  const rowClass = (row) => (row.ok && row.label !== "missing" ? null : `marked ${TONES[row.label] ?? "bad"}`);
  return table(["model", "result", "rel. error", "fusions", "conversion", "one run"], rows, cells, { rowClass });
}

function changeList(row) {
  const toScope = (scope) => link(scope, placeOf(row.key, scope));
  const item = ({ kind, text, scopes }) => {
    const links = row.view && paged(box("line"), scopes, toScope, { size: 6 });
    return box("change", badge(kind, CHANGE_TONES[kind]), box("", text, links));
  };
  return box("stack tight", row.message && paragraph(row.message), row.changes.map(item));
}

function changesCard(rows) {
  const finding = (row) => {
    const heading = box("line", html("h3", {}, modelName(row)), badge(row.label));
    return box(`finding stack tight ${TONES[row.label] ?? "bad"}`, heading, changeList(row));
  };
  return card("changes", "Changes and problems", paged(box("stack"), rows, finding));
}

function overview({ title, summary, rows, origin }) {
  const verdict = badge(rows.every((row) => row.ok) ? "passed" : "failed");
  const noted = rows.filter((row) => row.message || row.changes.length);
  const how = rows.some((row) => row.is_in_baseline)
    ? " baseline → this run. Times depend on the machine, and fail no run"
    : " There is no baseline to compare with";
  const element = box(
    "stack run",
    box("line", html("h1", { tabindex: -1 }, title), verdict, span("faint", summary)),
    card("models", ["Models", span("faint", how)], resultsTable(rows)),
    noted.length > 0 && changesCard(noted),
    originCard(origin),
  );
  return { element, show: () => {} };
}

function runPage(run, key) {
  const row = run.rows.find((each) => each.view && inAddress(each.key) === key);
  if (!row) return overview(run);
  const title = row.is_in_baseline ? "Against the baseline" : "In this run";
  const page = modelPage(row.view, row.key, card("models", title, resultsTable([row]), changeList(row)));
  if (row.label === "regressed") page.element.querySelector("h1").after(badge(row.label));
  page.element.prepend(paragraph(link(`← All models of ${run.title}`, placeOf(""))));
  return page;
}
