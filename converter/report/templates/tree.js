// The list of scopes: a tree, or the matches of a search. Only the rows in sight are elements.

const TREE_PAGE = 200;
const STATUS_TITLES = { fused: "fused", refused: "not fused", faulty: "faulty", untouched: "untouched" };

function scopeList(scopes) {
  const opened = new Set([scopes.root]);
  // Which of a long list of rows are shown, by the scope whose children they are. The matches have none.
  const windows = new Map();
  const scopeOf = new WeakMap();
  let selected;
  let matches = null;
  let filter = null;

  function row(scope, level, label, hint) {
    const canOpen = !matches && scope.children.length > 0;
    const flip = (event) => {
      event.stopPropagation();
      setOpen(scope, !opened.has(scope));
    };
    const totals = ["faulty", "refused", "fused"].filter((key) => scope.within[key]);
    const element = html(
      "div",
      {
        class: `row ${scope.tone}`,
        role: "treeitem",
        tabindex: -1,
        style: `--level: ${level}`,
        "aria-level": level + 1,
        "aria-selected": scope === selected,
        "aria-expanded": canOpen ? opened.has(scope) : null,
        click: () => address.go({ scope: scope.name }, { follow: isStacked() }),
      },
      !matches && html("span", { class: "twist", "aria-hidden": true, ...(canOpen && { click: flip }) }),
      span("label", span("name", label), hint && span("hint", hint)),
      scope.usual && badge("≠ differs", "odd"),
      totals.map((key) => badge(`${number(scope.within[key])} ${STATUS_TITLES[key]}`, key)),
    );
    scopeOf.set(element, scope);
    return element;
  }

  function rowsOf(owner, items, level, render) {
    const [from, to] = windows.get(owner) ?? [0, TREE_PAGE];
    const more = (left, range, next) => {
      const click = () => {
        windows.set(owner, range);
        draw(next.scope ?? next);
      };
      const attributes = { class: "row more", role: "treeitem", tabindex: -1, style: `--level: ${level}`, click };
      return html("div", { ...attributes, "aria-level": level + 1 }, `Show more (${number(left)} left)`);
    };
    return [
      from > 0 && more(from, [Math.max(from - TREE_PAGE, 0), to], items[from - 1]),
      items.slice(from, to).map(render),
      to < items.length && more(items.length - to, [from, to + TREE_PAGE], items[to]),
    ];
  }

  const branch = (scope, level) => [
    row(scope, level, scope.part || "/"),
    opened.has(scope) && rowsOf(scope, scope.children, level + 1, (child) => branch(child, level + 1)),
  ];
  const rowFor = (scope) => scope && [...tree.children].find((element) => scopeOf.get(element) === scope);

  function draw(focused = scopeOf.get(document.activeElement)) {
    const match = ({ scope, hint }) => row(scope, 0, scope.name, hint);
    refilled(tree, matches ? rowsOf(null, matches, 0, match) : branch(scopes.root, 0));
    tree.hidden = matches?.length === 0;
    (rowFor(selected) ?? tree.firstChild)?.setAttribute("tabindex", 0);
    rowFor(focused)?.focus();
  }

  function setOpen(scope, isOpen) {
    opened[isOpen ? "add" : "delete"](scope);
    draw(scope);
  }

  function reveal(scope) {
    for (const each of lineage(scope).slice(1)) {
      const index = each.parent.children.indexOf(each);
      const [from, to] = windows.get(each.parent) ?? [0, TREE_PAGE];
      const start = index - (index % TREE_PAGE);
      if (index < from || index >= to) windows.set(each.parent, [start, start + TREE_PAGE]);
      opened.add(each.parent);
    }
  }

  function scrollToSelected() {
    const top = rowFor(selected)?.offsetTop;
    const isInSight =
      top >= tree.scrollTop && top + rowFor(selected).offsetHeight <= tree.scrollTop + tree.clientHeight;
    if (top != null && !isInSight) tree.scrollTop = top - tree.clientHeight / 2;
  }

  function show(scope, place) {
    const [query, status] = [(place.find ?? "").trim(), statusMenu.chosen(place)];
    const wanted = JSON.stringify([query, status]);
    if (input.value.trim() !== query) input.value = query;
    if (scope === selected && wanted === filter) return;
    if (wanted !== filter) {
      const candidates = scopes.all.filter((each) => !status || each.status === status || each.tone === status);
      matches = query ? search(candidates, query) : status ? candidates.map((each) => ({ scope: each })) : null;
      found.textContent = matches ? `${count(matches.length, "scope")} found` : "";
      windows.delete(null);
      tree.scrollTop = 0;
    }
    [selected, filter] = [scope, wanted];
    reveal(scope);
    draw();
    if (!matches) scrollToSelected();
  }

  const activate = (element) => element.click();
  function inwards(element) {
    if (element.ariaExpanded === "false") setOpen(scopeOf.get(element), true);
    else if (element.ariaExpanded) return element.nextSibling;
  }
  function outwards(element) {
    if (element.ariaExpanded === "true") setOpen(scopeOf.get(element), false);
    else return rowFor(scopeOf.get(element)?.parent);
  }
  const moves = { Enter: activate, " ": activate, ArrowRight: inwards, ArrowLeft: outwards };
  const tree = walkable(html("div", { class: "tree", role: "tree", "aria-label": "Scopes" }), ".row", moves);
  const input = html("input", {
    type: "search",
    placeholder: "layer 3, Softmax, a node's name",
    "aria-label": "Find a scope",
    input: () => address.amend({ find: input.value }),
    keydown: (event) => {
      if (event.key === "Enter" && matches?.length) activate(tree.firstChild);
      if (event.key !== "ArrowDown") return;
      event.preventDefault();
      tree.firstChild?.focus();
    },
  });
  const statusMenu = menu("Show", "status", { "": "all", ...STATUS_TITLES });
  const found = html("p", { class: "faint", role: "status" });
  const element = card(
    "list",
    "Scopes",
    box("line", input, statusMenu.element),
    found,
    whenSized(tree, scrollToSelected),
  );
  // In a narrow window the details are below the list, out of sight.
  const isStacked = () => element.nextSibling.offsetLeft === element.offsetLeft;
  return { element, show };
}
