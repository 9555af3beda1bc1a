const words = document.getElementById("words");
const serious = document.getElementById("serious");
const lists = [...document.querySelectorAll(".names")].map((list) => [list, list.textContent]);
const groups = [...document.querySelectorAll(".group")].map((group) => [group, group.textContent.toLowerCase()]);

function filter() {
  const query = words.value.trim().toLowerCase();
  for (const [group, text] of groups) {
    group.hidden = !text.includes(query) || (serious.checked && group.classList.contains("mild"));
  }
  for (const [list, text] of lists) {
    const lines = text.split("\n").filter((line) => line.toLowerCase().includes(query));
    list.textContent = lines.length ? lines.join("\n") : text;
  }
}

words?.addEventListener("input", filter);
serious?.addEventListener("change", filter);
