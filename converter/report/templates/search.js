// Finds scopes by what a person types: words of a path in any spelling, a class, an op, or the name of a node.

// "/encoder/layer.3/LayerNorm" has the words encoder, layer, 3, layer and norm.
const wordsOf = (text) =>
  (text.match(/\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})|\p{L}+|\p{N}+/gu) ?? []).map((word) => word.toLowerCase());

// Tests for the words of a query, the strictest first. The first that finds anything decides.
function readings(query) {
  const words = wordsOf(query);
  const isNumber = (word) => /^\p{N}/u.test(word);
  // A number is whole, so that 3 is not 13. A word may be a start, or several words: "layernorm".
  const pattern = (word) => (isNumber(word) ? ` ${word}(?= |$)` : ` ${[...word].join(" ?")}`);
  const apart = words.map(pattern);
  // In "layer 3", the number belongs to the word before it.
  const joined = words.map((word, at) => (at && isNumber(word) ? `${apart[at - 1]}\\p{L}*${apart[at]}` : apart[at]));
  const all = (patterns) => {
    const expressions = patterns.map((each) => new RegExp(each, "u"));
    return (entry) => expressions.every((expression) => expression.test(entry.words));
  };
  const asTyped = (entry) => entry.text.toLowerCase().includes(query.toLowerCase());
  // What holds a slash was most likely pasted, and means that one path.
  const tests = [query.includes("/") && asTyped, ...(words.length ? [joined, apart].map(all) : []), asTyped];
  return tests.filter(Boolean);
}

// Each thing that a scope can be found by. Its path is part of each, so that "layer 3 softmax" finds one.
function searchEntries(scope) {
  const entry = (hint, ...texts) => {
    const text = [scope.name, ...texts].join(" ");
    return { hint, text, words: ` ${wordsOf(text).join(" ")}` };
  };
  const ofNode = (verb) => (node) => [
    entry(`${verb} ${node.op_type}`, node.op_type),
    entry(`${verb} ${node.name}`, node.name),
  ];
  return [
    entry(""),
    entry(scope.module_class, scope.module_class),
    ...scope.nodes.flatMap(ofNode("holds")),
    ...scope.fusions.flatMap((fusion) => [
      entry(`fused as ${fusion.op}`, `hlir.${fusion.op}`),
      ...fusion.before.flatMap(ofNode("held")),
    ]),
  ];
}

// The scopes that fit, each with a hint at why where its path does not show that.
function search(scopes, query) {
  for (const fits of readings(query)) {
    const found = scopes.flatMap((scope) => {
      const entry = (scope.searchEntries ??= searchEntries(scope)).find(fits);
      return entry ? { scope, hint: entry.hint } : [];
    });
    if (found.length) return found;
  }
  return [];
}
