// The page for a regression run: all models against the baseline, or one of them with its own report.

const CHANGE_TONES = { regression: "bad", improvement: "good", note: "untouched" };
const MOST_CHANGED_SCOPES = 6;

// Leaves nothing of another model's selection in the address.
const placeOf = (model, scope) => ({ model, scope, find: "", status: "", zoom: "" });
const duration = (seconds) =>
  seconds == null
    ? "–"
    : seconds < 0.1
      ? `${Number((seconds * 1000).toPrecision(2))} ms`
      : `${Number(seconds.toPrecision(2))} s`;
const hasChange = (row, kind) => row.changes.some((change) => change.kind === kind);

function shift(before, now, format, tone) {
  if (before == null || format(before) === format(now)) return span("shift", format(now));
  const ratio =
    tone &&
    format !== number &&
    before &&
    now &&
    (now > before
      ? `${Number((now / before).toPrecision(2))}× more`
      : `${Number((before / now).toPrecision(2))}× less`);
  return [
    span(`shift ${tone ? `toned ${tone}` : ""}`, `${format(before)} → ${format(now)}`),
    ratio && [" ", span("shift faint", ratio)],
  ];
}

// The output whose error grew most, or without a baseline the one whose error is largest.
function errorShift({ before, now, changes }) {
  const [old, errors] = [before, now].map((side) => new Map(Object.entries(side?.errors ?? {})));
  const changeOf = (name) => changes.find((change) => change.output === name);
  const rank = (name) => [
    changeOf(name)?.kind === "regression",
    Boolean(changeOf(name)),
    errors.get(name) ?? old.get(name) ?? 0,
  ];
  const [name] = [...new Set([...errors.keys(), ...old.keys()])].sort(
    (a, b) =>
      rank(b)
        .map((value, at) => value - rank(a)[at])
        .find(Boolean) ?? 0,
  );
  const tone = changeOf(name) && (errors.get(name) < old.get(name) && errors.get(name) != null ? "good" : "bad");
  return shift(old.get(name), errors.get(name), figure, tone);
}

function fusionShifts({ before, now }) {
  const [old, made] = [before, now].map((side) => side?.fusions && new Map(Object.entries(side.fusions)));
  const line = (op) => {
    const [was, is] = [old, made].map((counts) => (counts ? (counts.get(op) ?? 0) : null));
    return box("", `${op} `, is == null ? `${was} → –` : shift(was, is, number, is < was ? "bad" : "good"));
  };
  return [...new Set([...(made?.keys() ?? []), ...(old?.keys() ?? [])])].sort().map(line);
}

function changeList(row) {
  const item = ({ kind, text, scopes }) => {
    const links = (scope) => link(scope, placeOf(row.key, scope));
    const isLinked = row.view && scopes.length > 0;
    return box(
      "change",
      badge(kind, CHANGE_TONES[kind]),
      // The links name the scopes, so the text need not.
      box(
        "",
        isLinked ? text.replace(/ in .* \(/s, " (") : text,
        isLinked && paged(box("line"), scopes, links, { size: MOST_CHANGED_SCOPES }),
      ),
    );
  };
  return box("stack tight", row.message && html("p", {}, row.message), row.changes.map(item));
}

function resultsTable(run, rows) {
  const timeShift = ({ before, now }, name) => {
    const [was, is] = [before?.seconds[name], now?.seconds[name]];
    return shift(was, is, duration, is / was > run.time_noise ? "warn" : was / is > run.time_noise ? "good" : "");
  };
  const cells = (row) => [
    modelName(row),
    resultBadge(row),
    errorShift(row),
    fusionShifts(row),
    timeShift(row, "conversion"),
    timeShift(row, "run"),
  ];
  const rowClass = (row) => (!row.ok ? "marked bad" : row.label === "missing" ? "marked warn" : null);
  return table(["model", "result", "rel. error", "fusions", "conversion", "one run"], rows, cells, { rowClass });
}

const modelName = (row) =>
  row.view && address.read().model !== inAddress(row.key) ? link(row.key, placeOf(row.key)) : row.key;
const resultBadge = (row) => [
  badge(row.label),
  row.label === "regressed" && row.view?.check.verdict === "passed" && box("faint", "within tolerance"),
];

function overview(run) {
  const urgency = (row) =>
    [!row.ok, row.label === "missing", row.label !== "passed", row.changes.length > 0, true].indexOf(true);
  const rows = run.rows.toSorted((a, b) => urgency(a) - urgency(b));
  const noted = rows.filter((row) => row.message || row.changes.length);
  const finding = (row) =>
    box(
      `finding stack tight ${row.ok ? (row.label === "passed" ? "untouched" : "warn") : "bad"}`,
      box("line", html("h3", {}, modelName(row)), badge(row.label)),
      changeList(row),
    );
  const hasBaseline = rows.some((row) => row.before);
  const how = hasBaseline
    ? " baseline → this run. Times depend on the machine, and fail no run"
    : " There is no baseline to compare with";
  const element = box(
    "stack run",
    box(
      "line",
      html("h1", { tabindex: -1 }, run.title),
      badge(rows.every((row) => row.ok) ? "passed" : "failed"),
      span("faint", run.summary),
    ),
    card("models", ["Models", span("faint", how)], resultsTable(run, rows)),
    noted.length > 0 && card("changes", "Changes and problems", paged(box("stack"), noted, finding)),
    originCard(run.origin),
  );
  return { element, show: () => {} };
}

function runPage(run, key) {
  const row = run.rows.find((each) => each.view && inAddress(each.key) === key);
  if (!row) return overview(run);
  const comparison = card(
    "models",
    row.before ? "Against the baseline" : "In this run",
    resultsTable(run, [row]),
    changeList(row),
  );
  const { element, show } = modelPage(row.view, row.key, comparison);
  element.prepend(html("p", {}, link(`← All models of ${run.title}`, placeOf(""))));
  return { element, show };
}
