// The page for one model.

function faultDetail(fault, showScope) {
  const errors = `Local error ${figure(fault.local_error)}, accumulated ${figure(fault.accumulated_error)}`;
  return box(
    "finding faulty",
    box("line", badge(`blame: ${fault.blame}`), showScope && link(fault.scope, () => showScope(fault.scope)), span("faint", fault.op_type)),
    html("p", {}, fault.detail),
    fault.samples.length > 0 && html("p", { class: "faint" }, `${errors}; fails on sample ${fault.samples.join(", ")}`),
    html("p", { class: "faint" }, "Work around it: ", html("code", {}, fault.workaround)),
    fault.piece && html("p", { class: "faint" }, "Smallest failing piece: ", html("code", {}, fault.piece)),
  );
}

function checkCard(check) {
  const titles = ["output", "type", "abs. error", "rel. error", "tolerance", "cosine", "top-k", "verdict"];
  const cells = (output) => [
    html("code", {}, output.name),
    span("faint", output.type),
    ...[output.max_abs_error, output.max_rel_error, output.rtol].map(figure),
    output.cosine?.toFixed(6) ?? "–",
    output.top_k_agreement == null ? "–" : `${(output.top_k_agreement * 100).toFixed(1)}%`,
    [badge(output.verdict), " ", span("faint", output.reason)],
  ];
  const ran = check.outputs.length > 0;
  const notes = [!ran && check.reason, ...check.notes, ...(check.localisation?.notes ?? [])].filter(Boolean);
  const how = ran ? ` ${check.runtime} against ${check.reference}, ${count(check.samples.length, "sample")}` : "";
  return card(["Check", span("faint", how)], ran && table(titles, check.outputs, cells), notes.map((note) => html("p", {}, note)));
}

function refusalCard(refusals, showScope) {
  const cells = (refusal) => [
    link(refusal.scope, () => showScope(refusal.scope)),
    refusal.pass_name,
    refusal.stage,
    refusal.expected,
    refusal.found,
  ];
  return card(count(refusals.length, "refusal"), table(["scope", "pass", "stage", "expected", "found"], refusals, cells));
}

function modelPage(view, title = view.name) {
  const { check, refusals, nodes } = view;
  const { faults = [], blocks = [] } = check.localisation ?? {};
  const browser = scopeBrowser(view, faults);
  const showScope = (name) => {
    browser.show(name);
    browser.element.scrollIntoView({ block: "nearest" });
  };
  const made = [...tally(view.fusions, (fusion) => fusion.op)].map(([op, number]) => badge(`${op} × ${number}`, "fused"));
  return box(
    "stack model",
    box("line", html("h1", {}, title), badge(check.verdict), span("faint", `${count(nodes[0], "node")} → ${nodes[1].toLocaleString("en")}`), made),
    checkCard(check),
    faults.length > 0 && card(count(faults.length, "fault"), paged(box("stack"), faults, (f) => faultDetail(f, showScope)).parent),
    blocks.length > 0 && errorPlot({ blocks, faults }, showScope),
    browser.element,
    refusals.length > 0 && refusalCard(refusals, showScope),
  );
}
