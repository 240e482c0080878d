// Finds the scopes that are alike, and those that differ from their siblings.

const INDICES = /\d+/g;

// The same for `layer` and `layer.1`, and for `block0_attention` and `block1_attention`.
const familyOf = (scope) => scope.stem.replace(INDICES, "#");

// Scopes of one kind are of one family, hold the same ops in the same types, and fared the same.
function markKinds(all) {
  const kinds = new Map();
  for (const scope of all.toReversed()) {
    const ops = scope.nodes.map((node) => `${node.op_type} ${node.element_type}`).sort();
    const children = scope.children.map((child) => child.kind).sort();
    const content = JSON.stringify([familyOf(scope), scope.module_class, scope.tone, ops, children]);
    if (!kinds.has(content)) kinds.set(content, kinds.size);
    scope.kind = kinds.get(content);
  }
}

// Where most siblings of a family are of one kind, each of the others gets those as its `usual`.
function markOddOnes(all) {
  // A kind that is found under several parents is part of the design, like the last convolution of each block.
  const isLocal = (same) => same.every((scope) => scope.parent === same[0].parent);
  const local = new Set(
    groups(all, (scope) => scope.kind)
      .filter(isLocal)
      .flat(),
  );
  for (const family of all.flatMap((scope) => groups(scope.children, familyOf))) {
    const usual = groups(family, (scope) => scope.kind).find((same) => 2 * same.length > family.length);
    // Single ops in a numbered sequence are no repeated layers.
    if (!usual || usual[0].within.nodes < 2) continue;
    for (const scope of family) if (scope.kind !== usual[0].kind && local.has(scope)) scope.usual = usual;
  }
}

// How a scope differs from its usual siblings, in words.
function differences(scope) {
  const contents = (each) => {
    const ops = tally(nodesWithin(each), (node) => `${node.op_type} in ${node.element_type}`);
    return new Map([["faults", each.within.faulty], ["scopes not fused", each.within.refused], ...ops]);
  };
  const [ours, theirs] = [scope, scope.usual[0]].map(contents);
  const said = [...new Set([...ours.keys(), ...theirs.keys()])]
    .filter((key) => ours.get(key) !== theirs.get(key))
    .map((key) => `${key}: ${ours.get(key) ?? 0}, not ${theirs.get(key) ?? 0}`);
  return said.length ? said : ["where its ops lie"];
}

// `layer.0–3,5 ×5` for scopes of one family. A part without an index counts as number 0.
function rangeLabel(scopes) {
  const parts = [...new Set(scopes.map((scope) => scope.part))];
  if (parts.length <= 1) return parts[0] || "/";
  const rows = parts.map((part) => part.match(INDICES) ?? []);
  const fullest = parts[rows.findIndex((row) => row.length === rows[0].length + 1)] ?? parts[0];
  let column = 0;
  function ranges() {
    const indices = [...new Set(rows.map((row) => Number(row[column] ?? 0)))].sort((a, b) => a - b);
    column++;
    return groups(indices, (index, position) => index - position).map((run) => indexRange([run[0], run.at(-1)]));
  }
  return `${fullest.replace(INDICES, ranges)} ×${parts.length}`;
}
