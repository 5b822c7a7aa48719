// What the other scripts share. Text from a run only ever becomes a text node, never markup.

const VERSION = new URL(document.currentScript.src).search;
const requested = new Map();
const received = new Map();

window.gfxmatrix = { receive: (name, json) => received.set(name, JSON.parse(json)) };

/** Loads data/NAME.js, once. A page opened from disk may add scripts, but may not fetch. */
function load(name) {
  if (!requested.has(name)) {
    const src = `data/${name}.js${VERSION}`;
    requested.set(name, new Promise((resolve, reject) => {
      const onerror = () => {
        requested.delete(name);
        reject(new Error(`Could not load data/${name}.js.`));
      };
      document.head.append(element("script", { src, onload: () => resolve(received.get(name)), onerror }));
    }));
  }
  return requested.get(name);
}

/** Children may be nested in arrays; those that are null or false are dropped. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

function fill(node, ...children) {
  node.replaceChildren(...element("div", {}, children).childNodes);
}

function chip(status, count, href) {
  return element(href ? "a" : "span", { className: `chip ${status.style}`, ...(href && { href }) },
    element("i", { ariaHidden: "true" }, status.mark), "\u00a0", status.label,
    count != null && [" ", element("b", {}, `×${count < 1e12 ? count.toLocaleString("en") : count.toExponential(1)}`)]);
}

function shortName(text) {
  return text.length > 120 ? `${text.slice(0, 120)}…` : text || '""';
}

function addCopyButton(figure) {
  const code = figure.querySelector("pre");
  const button = element("button", { type: "button", ariaLive: "polite" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  figure.querySelector("figcaption").append(button);
  return figure;
}

/** The view is the URL's fragment. One with no "=" is a plain anchor, such as #results. */
function currentView() {
  return new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
}

/** The current view with `changes`: each key's new values, of which none removes it. */
function linkTo(changes) {
  const view = currentView();
  for (const [key, values] of Object.entries(changes)) {
    view.delete(key);
    for (const value of values) view.append(key, value);
  }
  return `#${view}`;
}

function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(changes));
  dispatchEvent(new Event("hashchange"));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
