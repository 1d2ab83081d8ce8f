// This file updates a page in place, so that what was typed, opened, focused or selected stays as it is.

/** These attributes are the reader's or the script's, and a fresh page knows nothing of them. */
const local = ["open", "aria-busy"];

/**
 * Nodes with the same signature stand for the same thing.
 * @param {Node} node
 */
const signature = (node) => (node instanceof Element ? [node.tagName, ...["id", "action", "name"].map((name) => node.getAttribute(name))].join() : node.nodeName);

/**
 * The script's own messages stay, unless they name in data-while something that is gone.
 * @param {Node} node
 * @returns {node is HTMLElement}
 */
const isMessage = (node) => node instanceof HTMLElement && "message" in node.dataset;

/**
 * What somebody is writing stays even if the fresh page has no place for it, which may be only for a moment.
 * @param {Node} node
 */
const holdsDraft = (node) => node instanceof Element && Array.from(node.querySelectorAll("textarea")).some((field) => field.value !== field.defaultValue);

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function patchNode(shown, fresh) {
  if (shown.isEqualNode(fresh)) {
    return;
  }
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  // data-keep marks terms that the reader is agreeing to. A slow part is loaded by itself.
  if (shown.matches("[data-keep], [data-load]")) {
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (local.includes(name) || value === shown.getAttribute(name)) {
      continue;
    }
    if (value === null) {
      shown.removeAttribute(name);
    } else {
      shown.setAttribute(name, value);
    }
  }
  patchChildren(shown, fresh);
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function patchChildren(shown, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const unmatched = new Map();
  for (const node of shown.childNodes) {
    if (!isMessage(node)) {
      const alike = unmatched.get(signature(node)) ?? [];
      alike.push(node);
      unmatched.set(signature(node), alike);
    }
  }
  const wanted = Array.from(fresh.childNodes, (node) => {
    const match = unmatched.get(signature(node))?.shift();
    if (match) {
      patchNode(match, node);
    }
    return match ?? document.importNode(node, true);
  });
  for (const node of Array.from(unmatched.values()).flat()) {
    if (!holdsDraft(node)) {
      node.remove();
    }
  }
  const placed = new Set(wanted);
  let place = shown.firstChild;
  for (const node of wanted) {
    while (place && !placed.has(place)) {
      place = place.nextSibling;
    }
    if (node === place) {
      place = place.nextSibling;
    } else {
      shown.insertBefore(node, place);
    }
  }
}

/**
 * Makes an element's content that of a fresh copy.
 * @param {Element} shown
 * @param {Element} fresh
 */
export function patch(shown, fresh) {
  const focused = document.activeElement;
  patchChildren(shown, fresh);
  for (const message of shown.querySelectorAll("[data-while]")) {
    if (!shown.querySelector(message.getAttribute("data-while") ?? "")) {
      message.remove();
    }
  }
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}
