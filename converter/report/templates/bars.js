// The bars of the flame chart: which scopes each stands for, how wide it is, and its colour.

const MOST_ROWS = 9;
const NARROWEST_BAR = 5;

const SIZES = {
  nodes: { title: "nodes before fusion", of: (node) => node.stoodFor, text: (total) => count(total, "node") },
  weights: { title: "weights", of: (node) => node.weights, text: (total) => prefixed(total, "B") },
  operations: { title: "operations", of: (node) => node.operations, text: (total) => `${compact(total)} operations` },
};

// The bars down to `top`, then those inside it, each before its own. `left` and `width` are in pixels.
function flameBars(top, size, width) {
  function bar(members, label = rangeLabel(members)) {
    const scopes = members.flatMap(descendants);
    const nodes = scopes.flatMap((scope) => scope.nodes);
    return { members, label, scopes, nodes, total: sum(nodes, size) };
  }
  const bars = lineage(top).map((scope, row) => ({ ...bar([scope]), row, left: 0, width }));
  const [scale, endRow] = [width / bars.at(-1).total, bars.at(-1).row + MOST_ROWS];
  const isWide = (each) => each.total * scale >= NARROWEST_BAR;

  function addChildren(parent) {
    const inside = parent.members.flatMap((scope) => scope.children);
    const children = groups(inside, (scope) => scope.kind).map((members) => bar(members));
    const slim = children.flatMap((child) => (child.total && !isWide(child) ? child.members : []));
    const rest = { ...bar(slim, `${number(slim.length)} more`), isRest: true };
    let { left } = parent;
    for (const child of [...children, rest].filter(isWide)) {
      bars.push(Object.assign(child, { row: parent.row + 1, left, width: child.total * scale }));
      left += child.width;
      if (child.row + 1 < endRow && !child.isRest) addChildren(child);
    }
  }
  addChildren(bars.at(-1));
  return bars.filter((each) => each.total);
}

const tint = (tone, strength) => `--tone: var(--${tone}-area); --strength: ${strength}`;
const TINTS = {
  plain: tint("faint", 0.2),
  refused: tint("warn", 0.9),
  faulty: tint("bad", 1),
  unknown: tint("faint", 0.6),
};
const fusedTint = (share) => tint("good", 0.15 + 0.85 * share);
const errorTint = (share) => tint("accent", clamped(1 + 0.4 * Math.log10(share), 0.2, 1));

function typeTint(type) {
  const hues = { float32: 255, float16: 150, bfloat16: 190, float64: 305, int8: 70, uint8: 40, int4: 5, uint4: 340 };
  const hue = hues[type] ?? (type.includes("float") && 110);
  return hue ? `--tone: oklch(0.68 0.16 ${hue}); --strength: 0.9` : TINTS.plain;
}

const measuredBlocks = (scopes) => scopes.flatMap((scope) => scope.blocks).filter((block) => block.local != null);
const shareOfLimit = (blocks) => largest(blocks.map((block) => block.tolerance && block.local / block.tolerance));

// `paint` gives the style of a bar and the same in words. `legend` gives styles by their meaning.
const COLOURS = {
  fusion: {
    title: "fusion",
    paint({ members, nodes, scopes, total }, size) {
      const share = sum(nodes, (node) => node.isFused && size(node)) / total;
      const refused = scopes.filter((scope) => scope.status === "refused").length;
      const words = `${percent(share)} in fused ops${refused ? `, ${count(refused, "scope")} not fused` : ""}`;
      const isLeft = members[0].status === "refused" || (!share && nodes.some((node) => node.isRefused));
      if (isLeft || (refused && !share)) return [TINTS.refused, words];
      return [share ? fusedTint(share) : TINTS.plain, words];
    },
    legend: () => ({
      fused: fusedTint(1),
      partly: fusedTint(0.3),
      "a pass left it unfused": TINTS.refused,
      "plain ops": TINTS.plain,
    }),
  },
  error: {
    title: "error",
    rank: (scope) => shareOfLimit(measuredBlocks(descendants(scope))),
    paint({ scopes }) {
      const faults = sum(scopes, (scope) => scope.faults.length);
      const blocks = measuredBlocks(scopes);
      if (faults) return [TINTS.faulty, count(faults, "fault")];
      if (!blocks.length) return [TINTS.unknown, "not compared"];
      const share = shareOfLimit(blocks);
      return [errorTint(share), `local error up to ${percent(share)} of its limit`];
    },
    legend: () => ({
      faulty: TINTS.faulty,
      "local error at its limit": errorTint(1),
      "a hundredth of it, or less": errorTint(0.01),
      "not compared": TINTS.unknown,
    }),
  },
  type: {
    title: "element type",
    paint({ nodes, total }, size) {
      const parts = [...tally(nodes.filter(size), (node) => node.element_type, size)];
      return [typeTint(parts[0][0]), parts.map(([type, part]) => `${percent(part / total)} ${type}`).join(", ")];
    },
    legend: (nodes) => Object.fromEntries(nodes.map((node) => [node.element_type, typeTint(node.element_type)])),
  },
};
