// Loads the page again every few seconds, and replaces the sections that changed.
// The keyboard's focus, selected text and a half-typed search all stay.
"use strict";
const stale = document.getElementById("stale");
let updated = new Date();
let pressed = false;

function replace(section, fresh) {
	const selection = getSelection();
	if (!fresh || fresh.innerHTML === section.innerHTML || pressed || !selection.isCollapsed && selection.containsNode(section, true)) return;
	// A link keeps the focus. A button does not, since Halt may have become Resume.
	const href = section.contains(document.activeElement) && document.activeElement.getAttribute("href");
	section.replaceChildren(...fresh.childNodes);
	[...section.querySelectorAll("a")].find(a => a.getAttribute("href") === href)?.focus({preventScroll: true});
}

async function update() {
	try {
		if (document.hidden) return;
		const answer = await fetch(location.href, {signal: AbortSignal.timeout(20000)});
		if (answer.status === 401) return location.reload();
		if (!answer.ok) throw new Error(answer.status);
		const page = new DOMParser().parseFromString(await answer.text(), "text/html");
		for (const section of document.querySelectorAll("[data-live]")) replace(section, page.getElementById(section.id));
		document.title = page.title;
		updated = new Date();
		stale.hidden = true;
	} catch {
		stale.textContent = "This page cannot be updated. It shows how things stood at " + updated.toLocaleTimeString() + ".";
		stale.hidden = false;
	} finally {
		setTimeout(update, 3000);
	}
}

if (document.querySelector("[data-live]")) setTimeout(update, 3000);
addEventListener("pointerdown", event => { pressed = event.button === 0; });
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => { pressed = false; });
addEventListener("keydown", event => {
	const search = document.querySelector("[type=search]");
	if (event.key === "/" && search && !event.target.matches("input, select")) {
		event.preventDefault();
		search.focus();
	}
});
