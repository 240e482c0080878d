// Joins the flat lists of a model's view into a tree of scopes, and finds the scopes that are alike.

function scopeTree(view) {
  const all = view.scopes.map((row) => ({
    ...row,
    fusions: row.fusions.map((index) => view.fusions[index]),
    refusals: row.refusals.map((index) => view.refusals[index]),
    children: [],
    nodes: [],
    misses: [],
    faults: [],
    blocks: [],
  }));
  for (const scope of all) {
    scope.parent = all[scope.parent];
    scope.parent?.children.push(scope);
  }
  const byName = new Map(all.map((scope) => [inAddress(scope.name), scope]));
  const named = (name) => byName.get(inAddress(name));
  // A scope whose nodes all went into a fusion is no longer in the tree.
  const around = (name) => named(name) ?? around(name.slice(0, Math.max(name.lastIndexOf("/"), 0)) || "/");
  const { faults = [], blocks = [] } = view.check.localisation ?? {};
  for (const [key, items] of Object.entries({ nodes: view.nodes, misses: view.misses, faults, blocks })) {
    for (const item of items) around(item.scope)[key].push(item);
  }

  const madeBy = new Map(view.fusions.flatMap((fusion) => fusion.after.map((node) => [node.name, fusion])));
  // The nodes that a list of nodes was before any pass. A fusion may hold earlier ones.
  function unfused(nodes, undone = new Set()) {
    return nodes.flatMap((node) => {
      const fusion = madeBy.get(node.name);
      if (!fusion || fusion.before.includes(node)) return node;
      return undone.has(fusion) ? [] : unfused(fusion.before, undone.add(fusion));
    });
  }
  const counted = new Set();
  for (const node of view.nodes) {
    node.isFused = madeBy.has(node.name);
    node.stoodFor = unfused([node], counted).length;
  }

  for (const scope of all.toReversed()) addTotals(scope);
  markKinds(all);
  return { all, root: all[0], named, around, unfused };
}

function addTotals(scope) {
  const within = (key, own) => own + sum(scope.children, (child) => child.within[key]);
  scope.within = {
    fused: within("fused", scope.fusions.length),
    refused: within("refused", Number(scope.status === "refused")),
    faulty: within("faulty", scope.faults.length),
    nodes: within("nodes", scope.nodes.length),
  };
  scope.tone = scope.faults.length ? "faulty" : scope.status;
}

// Scopes of one kind hold the same ops in the same types, and fared the same.
// Where most of a family such as `layer.N` are of one kind, each of the others gets those as its `usual`.
function markKinds(all) {
  const kinds = new Map();
  for (const scope of all.toReversed()) {
    const ops = scope.nodes.map((node) => `${node.op_type} ${node.element_type}`).sort();
    const children = scope.children.map((child) => child.kind).sort();
    const content = JSON.stringify([scope.stem, scope.module_class, scope.tone, ops, children]);
    scope.kind = kinds.get(content) ?? kinds.set(content, kinds.size).get(content);
  }
  for (const family of all.flatMap((scope) => [...Map.groupBy(scope.children, (child) => child.stem).values()])) {
    const usual = [...Map.groupBy(family, (scope) => scope.kind).values()].find(
      (same) => 2 * same.length > family.length,
    );
    for (const scope of family) if (usual && scope.kind !== usual[0].kind) scope.usual = usual;
  }
}

// The scope and all inside it, parents first.
function descendants(scope) {
  const found = [];
  for (const pending = [scope]; pending.length;) {
    found.push(pending.pop());
    for (const child of found.at(-1).children.toReversed()) pending.push(child);
  }
  return found;
}

function lineage(scope) {
  const found = [];
  for (; scope; scope = scope.parent) found.push(scope);
  return found.reverse();
}

const nodesWithin = (scope) => descendants(scope).flatMap((each) => each.nodes);

// How a scope differs from its usual siblings, in words.
function differences(scope) {
  const contents = (each) => {
    const nodes = nodesWithin(each);
    const totals = [
      ["faults", each.within.faulty],
      ["scopes not fused", each.within.refused],
    ];
    return new Map([...totals, ...tally(nodes, (node) => `${node.op_type} in ${node.element_type}`)]);
  };
  const [ours, theirs] = [scope, scope.usual[0]].map(contents);
  const said = [...new Set([...ours.keys(), ...theirs.keys()])]
    .filter((key) => (ours.get(key) ?? 0) !== (theirs.get(key) ?? 0))
    .map((key) => `${key}: ${ours.get(key) ?? 0}, not ${theirs.get(key) ?? 0}`);
  return said.length ? said : ["the same ops, in other scopes"];
}

// `layer.0–3,5` for siblings that differ in their index.
function rangeLabel(scopes) {
  const parts = [...new Set(scopes.map((scope) => scope.part))];
  if (parts.length === 1) return parts[0] || "/";
  const { stem } = scopes[0];
  const indices = parts.map((part) => Number(part.slice(stem.length + 1))).sort((a, b) => a - b);
  const runs = [...Map.groupBy(indices, (index, position) => index - position).values()];
  const spans = runs.map((run) => (run.length > 1 ? `${run[0]}–${run.at(-1)}` : run[0]));
  return `${parts.find((part) => part !== stem).slice(0, stem.length + 1)}${spans.join(",")} ×${parts.length}`;
}
