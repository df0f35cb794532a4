// Makes the page match new HTML by changing only what differs. The focus, a selection, an open
// section and a half-filled form therefore survive an update. Elements with an id are matched by it.

export function morph(parent, fresh) {
  const focused = document.activeElement;
  morphChildren(parent, fresh);
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true }); // Its row has moved.
  }
}

const kindOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

function morphChildren(parent, fresh) {
  const unmatched = Map.groupBy([...parent.childNodes], kindOf);
  const pairs = [...fresh.childNodes].map((node) => [unmatched.get(kindOf(node))?.shift(), node]);
  for (const nodes of unmatched.values()) nodes.forEach((node) => node.remove());

  let place = parent.firstChild;
  for (const [old, node] of pairs) {
    if (old && old === place) place = place.nextSibling;
    else parent.insertBefore(old ?? node, place);
    if (old && !old.isEqualNode(node)) update(old, node);
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  const isCustomElement = old.localName.includes("-"); // It renders its own children.
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open" && !isCustomElement) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!isCustomElement) morphChildren(old, fresh);
}
