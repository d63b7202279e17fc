// The second half of a double click may land on the page that the first half loaded, where
// "Resume" has taken the place of "Pause". Only a click that began on this page sends a form.
{
  let clickedHere = false;
  addEventListener("click", (event) => {
    if (event.detail > 1 && !clickedHere && event.target.closest("form button")) event.preventDefault();
    else clickedHere = true;
  }, true);
}
