// What is selected lives in the address, after `#`, so that reloading, going back and sending it on all keep it.

const address = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),

  // An empty value takes its key out.
  with(changes) {
    const pairs = Object.entries({ ...address.read(), ...changes }).filter(([, value]) => value);
    return `#${new URLSearchParams(pairs)}`.replaceAll("%2F", "/");
  },

  // A step that Back undoes. With `follow`, the reader is taken to what it selects.
  go(changes, { follow = false } = {}) {
    if (address.with(changes) !== address.with({})) history.pushState(null, "", address.with(changes));
    address.show(address.read(), follow);
  },

  // A change that is not worth a step in the history.
  amend(changes) {
    history.replaceState(null, "", address.with(changes));
    address.show(address.read(), false);
  },

  // Set by the page: brings it in line with the address.
  show: () => {},
};

// An address holds only whole characters, which a name from a model may not.
const inAddress = (name) => name.toWellFormed();

function link(content, changes) {
  const click = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    address.go(changes, { follow: true });
  };
  return html("a", { href: address.with(changes), click }, content);
}

const scopeLink = (name, text = name) => link(text, { scope: name });

// A menu that sets one key of the address. `choices` are titles by value.
function menu(label, key, choices) {
  const options = Object.entries(choices).map(([value, title]) => html("option", { value }, title));
  const select = html("select", { change: () => address.amend({ [key]: select.value }) }, options);
  const chosen = (place) => (select.value = Object.hasOwn(choices, place[key]) ? place[key] : options[0].value);
  return { element: html("label", { class: "menu" }, label, select), chosen };
}
