// The scope tree and the details of the selected scope. A scope's rows are made when it is first opened.

function linkedScopes(view, faults) {
  const faulty = new Set(faults.map((fault) => fault.scope));
  const scopes = view.scopes.map((scope) => ({
    ...scope,
    children: [],
    isFaulty: faulty.has(scope.name),
    within: { fused: scope.fusions.length, refused: scope.refusals.length, faulty: Number(faulty.has(scope.name)) },
  }));
  for (const scope of scopes) {
    scope.parent = scopes[scope.parent];
    scope.parent?.children.push(scope);
  }
  for (const { parent, within } of scopes.slice(1).reverse()) for (const key in within) parent.within[key] += within[key];
  return scopes;
}

function fusionDetail(fusion) {
  const made = fusion.kind === "rewritten" ? fusion.op : `hlir.${fusion.op}`;
  const probe = fusion.probe_error == null ? "" : `, probe error ${figure(fusion.probe_error)}`;
  const rounded = (_, value) => (typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(7)) : value);
  const attributes = Object.entries(fusion.attributes).map(([name, value]) => `${name}=${JSON.stringify(value, rounded)}`);
  return box(
    "stack tight fusion",
    box("line", badge(fusion.kind, "fused"), html("h3", {}, made), span("faint", `by the pass ${fusion.pass_name}${probe}`)),
    html("code", { class: "faint" }, attributes.join("  ")),
    box("sides", drawing("Before", fusion.before, "op"), drawing("After", fusion.after, "made")),
  );
}

const refusalDetail = (refusal) =>
  box(
    "finding refused",
    box("line", badge("refused", "refused"), span("faint", `by the pass ${refusal.pass_name} (${refusal.stage})`)),
    html("p", {}, `Expected ${refusal.expected}, found ${refusal.found}.`),
  );

function scopeDetail(view, scope, faults) {
  const ops = Object.entries(scope.op_counts).sort((a, b) => b[1] - a[1]);
  const parts = [
    ...faults.filter((fault) => fault.scope === scope.name).map((fault) => () => faultDetail(fault)),
    ...scope.fusions.map((index) => () => fusionDetail(view.fusions[index])),
    ...scope.refusals.map((index) => () => refusalDetail(view.refusals[index])),
  ];
  return box(
    "stack",
    box(
      "stack tight",
      html("h3", {}, scope.name, " ", span("faint", scope.module_class)),
      span("faint", ops.length ? `Now holds ${ops.map(([op, number]) => `${op} × ${number}`).join(", ")}` : ""),
    ),
    parts.length ? paged(box("stack"), parts, (part) => part()).parent : "No pass fused or refused this scope as a whole.",
  );
}

function scopeBrowser(view, faults) {
  const scopes = linkedScopes(view, faults);
  const byName = new Map(scopes.map((scope) => [scope.name, scope]));
  const [tree, matches, detail] = [box("tree"), box("tree"), html("section", { class: "card detail" })];

  function select(scope, element) {
    for (const other of panes.querySelectorAll(".selected")) other.classList.remove("selected");
    element.classList.add("selected");
    detail.replaceChildren(scopeDetail(view, scope, faults));
  }

  function row(scope, label, twist) {
    const name = html("button", { class: "name", click: () => select(scope, element) }, label);
    const totals = Object.entries(scope.within).map(([key, number]) => number > 0 && badge(`${number} ${key}`, key));
    const nodes = Object.values(scope.op_counts).reduce((a, b) => a + b, 0);
    const size = span("faint", count(nodes, "node"));
    const element = box(`row ${scope.isFaulty ? "faulty" : scope.status}`, twist, span("dot"), name, totals, size);
    return element;
  }

  function branch(scope) {
    const toggle = () => open(scope, !scope.isOpen);
    const label = `Sub-scopes of ${scope.name}`;
    scope.twist = scope.children.length
      ? html("button", { class: "twist", "aria-label": label, "aria-expanded": false, click: toggle }, "▸")
      : span("twist");
    scope.row = row(scope, scope.part || "/", scope.twist);
    return (scope.element = box("", scope.row));
  }

  function open(scope, isOpen) {
    if (!scope.children.length) return;
    scope.list ??= paged(scope.element.appendChild(box("children")), scope.children, branch);
    scope.list.parent.hidden = !(scope.isOpen = isOpen);
    scope.twist.textContent = isOpen ? "▾" : "▸";
    scope.twist.setAttribute("aria-expanded", isOpen);
  }

  function reveal(scope) {
    if (!scope.parent) return;
    reveal(scope.parent);
    open(scope.parent, true);
    scope.parent.list.upTo(scope.parent.children.indexOf(scope));
  }

  function filter() {
    const text = search.value.trim().toLowerCase();
    const fits = (scope) =>
      `${scope.name} ${scope.module_class}`.toLowerCase().includes(text) && (!kind.value || scope.status === kind.value);
    matches.hidden = !(tree.hidden = Boolean(text || kind.value));
    const found = tree.hidden ? scopes.filter(fits) : [];
    matches.replaceChildren(span("faint", count(found.length, "scope")));
    paged(matches, found, (scope) => row(scope, scope.name));
  }

  function show(name) {
    const scope = byName.get(name) ?? scopes[0];
    search.value = kind.value = "";
    filter();
    reveal(scope);
    select(scope, scope.row);
    tree.scrollTop += scope.row.getBoundingClientRect().top - tree.getBoundingClientRect().top - tree.clientHeight / 2;
  }

  const search = html("input", { type: "search", placeholder: "Find a scope", "aria-label": "Find a scope", input: filter });
  const kinds = ["", "fused", "refused", "untouched"].map((value) => html("option", { value }, value || "all"));
  const kind = html("select", { "aria-label": "Status", change: filter }, kinds);
  const panes = box("panes", card("Scopes", box("stack", box("line", search, kind), tree, matches)), detail);
  tree.append(branch(scopes[0]));
  open(scopes[0], true);
  show(faults[0]?.scope ?? scopes.find((scope) => scope.status !== "untouched")?.name);
  return { element: panes, show };
}
