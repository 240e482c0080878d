// Joins the flat lists of a model's view into a tree of scopes.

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
  for (const [key, items] of Object.entries({ misses: view.misses, faults, blocks })) {
    for (const item of items) around(item.scope)[key].push(item);
  }
  // A block without a name of its own gets a scope when it is refused, but its nodes still name the one around it.
  const refusedIn = new Map(view.refusals.flatMap(({ nodes, scope }) => nodes.map((name) => [name, around(scope)])));
  for (const node of view.nodes) {
    const [home, refused] = [around(node.scope), refusedIn.get(node.name)];
    node.isRefused = Boolean(refused);
    (refused?.parent === home ? refused : home).nodes.push(node);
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
  markOddOnes(all);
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

const opCounts = (nodes) => times(tally(nodes, (node) => node.op_type)).join(", ");
