// Builds the page that the address asks for, and keeps the two in step.

const data = JSON.parse(document.getElementById("data").textContent);
let page = null;

address.show = (place, follow) => {
  const key = data.run ? place.model : null;
  if (!page || page.key !== key) {
    const isFirst = !page;
    page = { key, ...(data.run ? runPage(data.run, key) : modelPage(data.model)) };
    refilled(document.getElementById("report"), page.element);
    if (!isFirst) page.element.querySelector("h1").focus();
  }
  page.show(place, follow);
};

// The browser would scroll to where it was before the page had its content.
history.scrollRestoration = "manual";
addEventListener("popstate", () => address.show(address.read(), true));
address.show(address.read(), true);
