// The result of the check, its faults, and the commands that get past them.

function checkCard(check) {
  const titles = ["output", "type", "abs. error", "rel. error", "tolerance", "cosine", "top-k", "verdict"];
  const cells = (output) => [
    code(output.name),
    span("faint", output.type),
    figure(output.max_abs_error),
    figure(output.max_rel_error),
    [box("", `rtol ${figure(output.rtol)}`), box("faint", `atol ${figure(output.atol)}`)].filter(
      () => output.rtol != null,
    ),
    output.cosine?.toFixed(6) ?? "–",
    output.top_k_agreement == null ? "–" : percent(output.top_k_agreement),
    [badge(output.verdict), " ", span("faint", output.reason)],
  ];
  const severity = (output) => ["failed", "not checked", "passed"].indexOf(output.verdict);
  const outputs = check.outputs.toSorted((a, b) => severity(a) - severity(b));
  const ran = outputs.length > 0;
  const unchecked = check.unchecked.map((part) => `Not checked: ${part}`);
  const isSaidElsewhere = check.verdict === "failed" ? outputs[0]?.verdict === "failed" : unchecked.length > 0;
  const notes = [!isSaidElsewhere && check.reason, ...unchecked, ...check.notes, ...(check.localisation?.notes ?? [])];
  const generated = check.generated_inputs.length ? `, generated from seed ${check.seed}` : "";
  const how =
    ran && ` ${check.runtime} against ${check.reference}, on ${count(check.samples.length, "sample")}${generated}`;
  const mapped = outputs.filter((output) => output.error_map);
  const isOnlyEvidence = !check.localisation?.faults.some((fault) => fault.error_map);
  const map = (output, index) =>
    folded(
      `Where ${output.name} is wrong, on sample ${output.sample}`,
      () => errorMap(output.error_map),
      isOnlyEvidence && !index,
    );
  return card(
    "check",
    ["Check", span("faint", how)],
    ran && table(titles, outputs, cells, { size: 6 }),
    notes.filter(Boolean).map((note) => paragraph(note)),
    mapped.length > 0 && paged(box("stack tight"), mapped, map, { size: 3 }),
  );
}

function nextStepsCard(steps) {
  const step = ({ purpose, command }, index) =>
    box("stack tight", paragraph(`${index ? "Or" : "To get past the failure,"} ${purpose}:`), commandLine(command));
  return card("next", "What to do", steps.map(step));
}

function faultSummary(fault, withMapOpen = false) {
  const errors = `local ${figure(fault.local_error)}, accumulated ${figure(fault.accumulated_error)}`;
  return box(
    "finding stack tight faulty",
    box("line", badge(`blame: ${fault.blame}`), scopeLink(fault.scope), span("faint", fault.op_type)),
    paragraph(fault.detail),
    facts([
      ["error", fault.samples.length > 0 && `${errors}; fails on sample ${fault.samples.join(", ")}`],
      ["work around it", fault.workaround],
      ["failing piece", fault.piece && code(fault.piece)],
    ]),
    fault.error_map &&
      folded(`Where the error lies, on sample ${fault.samples[0]}`, () => errorMap(fault.error_map), withMapOpen),
  );
}

const faultsCard = (faults) =>
  card(
    "faults",
    count(faults.length, "fault"),
    paged(box("stack"), faults, (fault) => faultSummary(fault, fault === faults[0]), { size: 5 }),
  );
