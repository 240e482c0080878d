// The page for one model.

// Refusals that say the same of several scopes share a row.
function refusalsCard(refusals) {
  const alike = alikeReasons(refusals);
  const cells = (same) => {
    const { pass_name, said } = same[0];
    const links = paged(box(""), same, (refusal) => box("", scopeLink(refusal.scope)), { size: 3 });
    return [links, pass_name, said.stage, `Expected ${said.expected}, found ${said.found}`, said["to do"]];
  };
  return card(
    "refusals",
    `Not fused: ${number(refusals.length)}`,
    table(["scopes", "pass", "stage", "why", "to do"], alike, cells, { size: 20 }),
  );
}

function contents(sections) {
  const entry = ([title, section]) =>
    section && button(title, () => bringToReader(section.querySelector("h2")), { class: "jump" });
  return html("nav", { class: "line", "aria-label": "Sections" }, Object.entries(sections).map(entry));
}

// `above` is what a regression run has to say of the model.
function modelPage(view, title = view.name, above = null) {
  const { check, refusals, node_counts } = view;
  const { faults = [], blocks = [] } = check.localisation ?? {};
  const scopes = scopeTree(view);
  const [flame, list] = [flameChart(view, scopes), scopeList(scopes)];
  const detail = html("section", { class: "card stack detail", "aria-label": "The selected scope" });
  const first =
    ["faulty", "refused", "fused"].map((tone) => scopes.all.find((scope) => scope.tone === tone)).find(Boolean) ??
    scopes.root;
  let shown = null;

  function show(place, follow) {
    const scope = place.scope ? scopes.around(place.scope) : first;
    flame.show(scope, place);
    list.show(scope, place);
    if (shown !== (place.scope ?? scope.name)) {
      const isGone = place.scope && !scopes.named(place.scope);
      const [heading, ...rest] = scopeDetail(view, scopes, scope);
      refilled(
        detail,
        heading,
        isGone && remark(`The graph has no scope ${place.scope}. This is the nearest one around it.`),
        rest,
      );
      shown = place.scope ?? scope.name;
    }
    if (!follow || !place.scope) return;
    // The chart must have its height before the page scrolls past it.
    flame.draw();
    bringToReader(detail.querySelector("h2"));
  }

  const sections = {
    Check: checkCard(check),
    Notes:
      view.notes.length > 0 &&
      card(
        "notes",
        "Where the result differs from its source",
        view.notes.map((note) => paragraph(note)),
      ),
    "What to do": view.next_steps.length > 0 && nextStepsCard(view.next_steps),
    Faults: faults.length > 0 && faultsCard(faults),
    "Whole model": flame.element,
    Scopes: box("panes", list.element, detail),
    "Error by depth": blocks.length > 0 && errorPlot({ blocks, faults }),
    "Not fused": refusals.length > 0 && refusalsCard(refusals),
    "This run": originCard(view.origin),
  };
  const made = times(tally(view.fusions, (fusion) => fusion.op)).map((text) => badge(text, "fused"));
  const left = scopes.root.within.refused;
  const heading = box(
    "line",
    html("h1", { tabindex: -1 }, title),
    badge(check.verdict === "not checked" ? check.verdict : `check ${check.verdict}`, TONES[check.verdict]),
    span("faint", `${count(node_counts.source, "node")} → ${number(node_counts.fused)}`),
    made,
    left > 0 && badge(`${number(left)} not fused`, "refused"),
  );
  return { element: box("stack model", heading, contents(sections), above, Object.values(sections)), show };
}
