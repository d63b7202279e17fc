// The second half of a double click may land on the page that the first half loaded, where
// "Resume" has taken the place of "Pause". Only a click that began on this page sends a form.
{
  let clickedHere = false;
  addEventListener("click", (event) => {
    if (event.detail > 1 && !clickedHere && event.target.closest("form button")) event.preventDefault();
    else clickedHere = true;
  }, true);
}

// On a narrow screen, the sidebar opens from a button.
document.querySelector(".sidebar .menu")?.addEventListener("click", ({ currentTarget: menu }) => {
  menu.setAttribute("aria-expanded", menu.getAttribute("aria-expanded") === "false");
});

// A second click would abandon the only answer that holds a new key.
for (const button of document.querySelectorAll("[data-shows-a-secret]")) {
  button.form.addEventListener("submit", () => { button.disabled = true; });
  addEventListener("pageshow", () => { button.disabled = false; });
}

// Arguments that were edited stay in sight, whichever decision is chosen next.
addEventListener("input", ({ target }) => target.closest(".if-edit")?.classList.add("shown"));
