// The details of the selected scope: its faults, why it is not fused, and its graph before and after fusion.

const MOST_LINKED = 12;

const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

const alikeReasons = (reasons) => groups(reasons, ({ pass_name, said }) => JSON.stringify([pass_name, said]));

// What a drawing of these final nodes needs to know of the rest of the model.
function drawingContext(view, scope, after) {
  const own = new Set(after.map((node) => node.name));
  const others = view.nodes.filter((node) => !own.has(node.name));
  const readOutside = new Set([...view.model_outputs, ...others.flatMap((node) => node.inputs)]);
  const inside = descendants(scope);
  const tones = new Map([
    ...inside.flatMap((each) => each.refusals.flatMap((refusal) => refusal.nodes.map((name) => [name, "refused"]))),
    ...view.fusions.flatMap((fusion) => fusion.before.map((node) => [node.name, "replaced"])),
    ...view.fusions.flatMap((fusion) => fusion.after.map((node) => [node.name, "fused"])),
    ...inside.flatMap((each) => each.faults.map((fault) => [fault.node, "faulty"])),
  ]);
  return {
    typeOf: (name) => (Object.hasOwn(view.types, name) ? view.types[name] : ""),
    isReadOutside: (name) => readOutside.has(name),
    toneOf: (node) => tones.get(node.name) ?? "",
  };
}

function fusionDetail(view, scope, fusion) {
  const made = fusion.kind === "rewritten" ? fusion.op : `hlir.${fusion.op}`;
  const probe = fusion.probe_error == null ? "" : `, probe error ${figure(fusion.probe_error)}`;
  const brief = (_, value) => (typeof value === "number" && value % 1 ? rounded(value, 7) : value);
  const attributes = Object.entries(fusion.attributes).map(([key, value]) => `${key}=${JSON.stringify(value, brief)}`);
  const sides = { Before: fusion.before, After: fusion.after };
  return box(
    "stack tight fusion",
    box(
      "line",
      badge(fusion.kind, "fused"),
      html("h3", {}, made),
      span("faint", `by the pass ${fusion.pass_name}${probe}`),
    ),
    fusion.description && paragraph(fusion.description),
    remark(code(attributes.join("  "))),
    drawings(sides, drawingContext(view, scope, fusion.after)),
  );
}

function refusalDetail(view, scope, { pass_name, said }) {
  const commands = view.commands.passes[pass_name];
  // Only a scope that the model itself names has a template.
  const isNamed = scope.parent && nodesWithin(scope).some((node) => node.scope.startsWith(scope.name));
  const canTemplate = isNamed && said["to do"]?.includes("--template");
  return box(
    "finding stack tight refused",
    box("line", badge("not fused", "refused"), html("h3", {}, `by the pass ${pass_name}`)),
    facts([
      ...Object.entries(said),
      ["convert with it", said.stage === "disabled" && commandLine(commands.switched_on)],
      ["start a pass", canTemplate && commandLine(`${view.commands.template} ${shellWord(scope.name)}`)],
      ["look closer", commandLine(`${commands.explain} ${shellWord(scope.name)}`)],
    ]),
  );
}

function missesDetail(scope, isOpen) {
  const distinct = alikeReasons(scope.misses).map(([first]) => first);
  const cells = ({ pass_name, said }) => [pass_name, said.expected, said.found, said.feature && code(said.feature)];
  const passes = new Set(distinct.map((miss) => miss.pass_name)).size;
  const title = `${passes} ${passes === 1 ? "pass" : "passes"} looked here and found no block`;
  return folded(title, () => table(["pass", "expected", "found", "feature"], distinct, cells, { size: 20 }), isOpen);
}

// The whole scope, unless its fusions have shown all of it.
function graphDetail(view, scopes, scope) {
  // A refused block may reach into other scopes, or hold what another pass has fused since.
  const refused = new Set(scope.refusals.flatMap((refusal) => refusal.nodes));
  const isRefused = (node) => [node, ...scopes.unfused([node])].some((part) => refused.has(part.name));
  const after = [...new Set([...nodesWithin(scope), ...view.nodes.filter(isRefused)])];
  const shown = new Set(scope.fusions.flatMap((fusion) => fusion.after.map((node) => node.name)));
  if (after.every((node) => shown.has(node.name))) return null;
  if (after.length > MOST_DRAWN) return remark(`Select a scope of up to ${MOST_DRAWN} nodes to see its graph.`);
  const before = scopes.unfused(after);
  const sides = after.some((node) => node.isFused) ? { Before: before, After: after } : { Graph: after };
  const content = () => drawings(sides, drawingContext(view, scope, after));
  // Laying out a large graph takes a moment, which nobody should spend on the way to another scope.
  return shown.size || before.length > MOST_DRAWN / 2 ? folded("The graph of the whole scope", content) : content();
}

function linksInside(scope, tone) {
  const found = descendants(scope).filter((each) => each !== scope && each.tone === tone);
  const relative = (each) => scopeLink(each.name, each.name.slice(scope.name.length).replace(/^\//, ""));
  return found.length > 0 && paged(box("line"), found, relative, { size: MOST_LINKED });
}

function sizeInWords(nodes) {
  const [weights, operations] = ["weights", "operations"].map((key) => sum(nodes, (node) => node[key]));
  const parts = [
    count(nodes.length, "node"),
    weights && `${prefixed(weights, "B")} of weights`,
    operations && `${compact(operations)} operations`,
    [...tally(nodes, (node) => node.element_type).keys()].join(", "),
  ];
  return parts.filter(Boolean).join(" · ");
}

function scopeFacts(scope) {
  const nodes = nodesWithin(scope);
  const blocks = descendants(scope).flatMap((each) => each.blocks);
  const measured = ["local", "accumulated"].filter((key) => blocks.some((block) => block[key] != null));
  const errors = measured.map((key) => `${key} ${figure(largest(blocks.map((block) => block[key])))}`);
  const siblings = scope.usual && scopeLink(scope.usual[0].name, rangeLabel(scope.usual));
  return facts([
    ["class", scope.module_class],
    ["size", nodes.length > 0 && sizeInWords(nodes)],
    ["ops", opCounts(nodes)],
    ["largest error", errors.join(", ")],
    ["differs from", siblings && [siblings, ` in ${differences(scope).join("; ")}`]],
    ["faulty inside", linksInside(scope, "faulty")],
    ["not fused inside", linksInside(scope, "refused")],
    ["fused inside", scope.within.fused <= MOST_LINKED && linksInside(scope, "fused")],
  ]);
}

function scopeDetail(view, scopes, scope) {
  const ancestors = lineage(scope).slice(1, -1);
  const path = ancestors.map((each) => [scopeLink(each.name, each.part), "/"]);
  const parts = [
    ...scope.faults.map((fault) => () => faultSummary(fault)),
    ...scope.refusals.map((refusal) => () => refusalDetail(view, scope, refusal)),
    ...scope.fusions.map((fusion) => () => fusionDetail(view, scope, fusion)),
  ];
  return [
    html("h2", { tabindex: -1 }, "/", path, scope.part),
    scopeFacts(scope),
    parts.length > 0 && paged(box("stack"), parts, (part) => part(), { size: 4 }),
    graphDetail(view, scopes, scope),
    scope.misses.length > 0 && missesDetail(scope, !parts.length && !scope.children.length),
  ];
}
