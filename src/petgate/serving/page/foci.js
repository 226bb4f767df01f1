// The table of foci and the totals. The server works out both, also after a reader has changed a label.

import * as viewer from "./viewer.js";

const $ = (id) => document.getElementById(id);
const FIGURES = ["volume_ml", "suvmax", "suvpeak", "sulpeak", "volume_41_ml", "volume_suv4_ml"];

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const inWords = (text) => text.replace(/kidney_(left|right)/g, "$1 kidney");

// For the viewer.
export function fociOf({ foci, colours }) {
  return new Map(
    foci.map(({ region, label, flag, in_tumour_volume }) => [
      region,
      {
        name: `${region}: ${inWords(label)}`,
        // The skull is over the threshold by the brain's blur alone.
        rgb: colours[flag.match(/^spill-over from (\w+)/)?.[1] ?? label],
        tumour: in_tumour_volume,
      },
    ]),
  );
}

export function showTable(view, onRelabel) {
  const looks = fociOf(view);
  const rows = view.foci.toSorted((one, other) => one.region - other.region).map((focus) => {
    const swatch = Object.assign(element("span"), { className: "swatch" });
    swatch.style.background = `rgb(${looks.get(focus.region).rgb})`;
    const choice = element("select", ...Object.keys(view.colours).toReversed().map((word) => new Option(inWords(word), word)));
    Object.assign(choice, { id: `label-${focus.region}`, value: focus.label, ariaLabel: `Label of focus ${focus.region}` });
    choice.addEventListener("change", () => onRelabel(focus.region, choice.value));
    const jump = Object.assign(element("button", focus.region), { ariaLabel: `Show focus ${focus.region}` });
    const cells = [...FIGURES.map((name) => focus[name]?.toFixed(1) ?? "–"), inWords(focus.flag)];
    const row = element("tr", element("td", jump), element("td", swatch, choice), ...cells.map((cell) => element("td", cell)));
    row.addEventListener("click", ({ target }) => {
      $("foci").querySelector("[aria-current]")?.removeAttribute("aria-current");
      row.ariaCurrent = "true";
      viewer.goTo(focus.voxel);
      if (!choice.contains(target)) $("images").scrollIntoView({ block: "nearest" });
    });
    return row;
  });
  const focused = document.activeElement.id;
  $("foci").querySelector("th").textContent = `${rows.length} foci`; // most are out of sight, below
  $("foci").tBodies[0].replaceChildren(...rows);
  if (focused.startsWith("label-")) $(focused)?.focus({ preventScroll: true });
  $("totals").tBodies[0].replaceChildren(
    ...view.totals.map(([convention, volume_ml, tlg]) =>
      element("tr", ...[convention, volume_ml.toFixed(1), tlg.toFixed(0)].map((cell) => element("td", cell))),
    ),
  );
  $("tumour").textContent = view.scope;
}
