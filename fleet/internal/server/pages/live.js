// Loads the page again every few seconds, and replaces the sections that changed.
// The keyboard's focus, selected text and a half-typed search all stay.
"use strict";
const stale = document.getElementById("stale");
let updated = new Date();
let pressed = false;
let timer;

// replace reports false if it had to leave the section out of date.
function replace(section, fresh) {
	if (!fresh || fresh.innerHTML === section.innerHTML) return true;
	const selection = getSelection();
	const selected = !selection.isCollapsed && selection.containsNode(section, true);
	if (pressed || selected) return false;
	// Many links may lead to one place, as a label's do, so the focus goes to the same one among them.
	const focused = document.activeElement;
	const alike = () => [...section.querySelectorAll("a, button")].filter(
		other => other.id === focused.id && other.getAttribute("href") === focused.getAttribute("href"));
	const nth = alike().indexOf(focused);
	section.replaceChildren(...fresh.childNodes);
	alike()[nth]?.focus({preventScroll: true});
	return true;
}

function warn(why) {
	stale.textContent = why + " It shows how things stood at " + updated.toLocaleTimeString() + ".";
	stale.hidden = false;
}

async function refresh() {
	const answer = await fetch(location.href, {signal: AbortSignal.timeout(20000)});
	// The server's own page says why the login, or the thing that was shown, is gone.
	if (answer.status === 401) return location.reload();
	if (!answer.ok && answer.status !== 404) throw new Error(answer.status);
	const page = new DOMParser().parseFromString(await answer.text(), "text/html");
	// A page that has no key is a proxy's, and throws here. Another key means another login.
	const sameLogin = page.getElementById("key").value === document.getElementById("key").value;
	if (!answer.ok || !sameLogin) return location.reload();
	const current = [...document.querySelectorAll("[data-live]")].map(section => replace(section, page.getElementById(section.id)));
	document.title = page.title;
	if (current.includes(false)) return warn("This page is paused while you select text.");
	updated = new Date();
	stale.hidden = true;
}

async function update() {
	if (document.hidden || !document.querySelector("[data-live]")) return;
	clearTimeout(timer);
	try {
		await refresh();
	} catch {
		warn("This page cannot be updated.");
	}
	clearTimeout(timer);
	timer = setTimeout(update, 3000);
}

timer = setTimeout(update, 3000);
document.addEventListener("visibilitychange", update);
// After Back, a browser puts what was last typed into a form, beside the list of an earlier search.
addEventListener("pageshow", event => {
	if (!event.persisted) return;
	for (const form of document.forms) form.reset();
	update();
});
addEventListener("pointerdown", event => { pressed = event.button === 0; });
for (const end of ["pointerup", "pointercancel", "dragend", "blur"]) addEventListener(end, () => { pressed = false; });
addEventListener("keydown", event => {
	const search = document.querySelector("[type=search]");
	if (event.key === "/" && search && !event.target.matches("input, select")) {
		event.preventDefault();
		search.focus();
	}
});
