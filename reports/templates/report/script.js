// The page is whole without this. It adds search, filters, copying, and a node's details on a tap.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const search = document.getElementById("search");
const check = document.getElementById("check");
const chips = all(".chip");
const findings = all(".finding").map((element) => ({
  element,
  names: new Set(element.dataset.names.toLowerCase().split(" ")),
  text: [element.dataset.names, element.dataset.checks, ...all("summary, table", element).map((e) => e.textContent)]
    .join(" ").toLowerCase(),
}));
const nodeNames = new Set(all(".map .node").map((node) => node.title.split(": ")[0].toLowerCase()));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const statuses = chips.filter((chip) => chip.getAttribute("aria-pressed") === "true").map((chip) => chip.dataset.status);
  for (const { element, names, text } of findings) {
    // A node's whole name must not match its neighbours: n1 is not n10.
    const has = (word) => (nodeNames.has(word) ? names.has(word) : text.includes(word));
    element.hidden = !(
      words.every(has) &&
      (!statuses.length || statuses.includes(element.dataset.status)) &&
      (!check.value || element.dataset.checks.split(" ").includes(check.value))
    );
    const rows = all("tr", element);
    const hits = new Set(rows.filter((row) => words.every((word) => row.textContent.toLowerCase().includes(word))));
    for (const row of rows) row.hidden = hits.size > 0 && !hits.has(row);
  }
  document.getElementById("no-match").hidden = findings.some(({ element }) => !element.hidden);
}

if (search) {
  document.querySelector(".filters").hidden = false;
  search.addEventListener("input", filter);
  check.addEventListener("change", filter);
  for (const chip of chips) {
    chip.addEventListener("click", () => {
      chip.setAttribute("aria-pressed", chip.getAttribute("aria-pressed") !== "true");
      filter();
    });
  }
}

function searchFor(text) {
  search.value = text;
  check.value = "";
  for (const chip of chips) chip.setAttribute("aria-pressed", false);
  filter();
}

for (const link of all('a[href^="#finding-"]')) {
  link.addEventListener("click", () => {
    searchFor("");
    document.querySelector(link.hash).open = true;
  });
}

const picked = document.getElementById("picked");
document.getElementById("nodes").addEventListener("click", (event) => {
  const node = event.target.closest(".map .node");
  if (!node) return;
  const name = node.title.split(": ")[0];
  const link = picked.querySelector("a");
  picked.hidden = false;
  picked.firstChild.textContent = node.title + ".";
  link.hidden = !findings.some(({ names }) => names.has(name.toLowerCase()));
  link.onclick = () => searchFor(name);
});

for (const button of all(".copy")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code); // Where the clipboard is refused, Ctrl-C is then enough.
    const copied = await navigator.clipboard?.writeText(code.innerText).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

addEventListener("beforeprint", () => all("details").forEach((details) => (details.open = true)));
