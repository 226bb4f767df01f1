// Two images on one grid, side by side. Voxels are half floats, indexed [right][front][head].

// In the order of drawing: in a projection no organ covers what may be disease.
export const LABELS = new Map([
  [2, { name: "Brain", rgb: [93, 58, 155] }],
  [4, { name: "Heart", rgb: [204, 121, 167] }],
  [5, { name: "Left kidney", rgb: [0, 114, 178] }],
  [6, { name: "Right kidney", rgb: [86, 180, 233] }],
  [8, { name: "Bladder", rgb: [0, 158, 115] }],
  [9, { name: "Bone", rgb: [230, 159, 0] }],
  [1, { name: "Other", rgb: [213, 43, 0] }],
]);
const RANK = new Map([[0, 0], ...[...LABELS.keys()].map((label, place) => [label, place + 1])]);
const OPACITY = 0.7;

// As radiologists view them: both axes of a picture run against the array's, so R is on the left.
const FRONT = { across: 0, down: 2, through: 1, sides: ["R", "L", "Head", "Feet"] };
const PLANES = {
  coronal: { ...FRONT, order: "back to front" },
  axial: {
    across: 0,
    down: 1,
    through: 2,
    sides: ["R", "L", "Anterior", "Posterior"],
    order: "feet to head",
  },
  sagittal: { across: 1, down: 2, through: 0, sides: ["A", "P", "Head", "Feet"], order: "left to right" },
  projection: FRONT,
};

const HALF = Float32Array.from({ length: 1 << 16 }, (_, bits) => {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  return (bits >> 15 ? -1 : 1) * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
});

const slider = document.getElementById("slice");
const planes = document.getElementById("planes");
const panels = ["before", "after"].map(newPanel);
let shown = null;

// `images` gives each panel its title, voxels, labels (or none) and the SUV that is black.
export function show(view, images, plane) {
  shown = { view, images, slices: [...view.middle] };
  panels.forEach((panel, index) => {
    panel.title.textContent = images[index].title;
    panel.black.value = Number(images[index].black.toPrecision(2));
    panel.black.setAttribute("aria-label", `SUV shown as black: ${images[index].title}`);
  });
  planes.querySelector(`[value=${plane}]`).checked = true;
  turn();
}

export function clear() {
  shown = null;
}

// Hot organs saturate, as at a workstation: four times the mean of the tissue is about SUV 5 when corrected.
export function usualBlack(voxels) {
  const meanAbove = (floor) => {
    let [sum, count] = [0, 0];
    for (let at = 0; at < voxels.length; at++) {
      if (HALF[voxels[at]] > floor) [sum, count] = [sum + HALF[voxels[at]], count + 1];
    }
    return count ? sum / count : 1;
  };
  return 4 * meanAbove(meanAbove(0) / 2);
}

function newPanel(id) {
  const figure = document.getElementById(id);
  figure.append(document.getElementById("panel").content.cloneNode(true));
  const [title, readout, canvas, black] = ["b", ".readout", "canvas", "input"].map((s) =>
    figure.querySelector(s),
  );
  const sides = ["left", "right", "top", "bottom"].map((side) => figure.querySelector(`.${side}`));
  black.addEventListener("input", paint);
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerleave", () => point(null));
  canvas.addEventListener("wheel", scroll, { passive: false });
  return { title, readout, canvas, black, sides };
}

function turn() {
  const name = planes.querySelector(":checked").value;
  const plane = (shown.plane = PLANES[name]);
  const { shape, spacing_mm } = shown.view;
  const [width, height] = [shape[plane.across], shape[plane.down]];
  const aspect = (width * spacing_mm[plane.across]) / (height * spacing_mm[plane.down]);
  slider.disabled = !plane.order;
  slider.max = shape[plane.through] - 1;
  slider.value = shown.slices[plane.through];
  panels.forEach(({ canvas, sides }, index) => {
    Object.assign(canvas, { width, height });
    canvas.parentElement.style.setProperty("--aspect", aspect);
    canvas.setAttribute("aria-label", `${shown.images[index].title}, ${name}`);
    sides.forEach((side, place) => (side.textContent = plane.sides[place]));
  });
  move();
}

function move() {
  const { plane, view } = shown;
  const slice = (shown.slices[plane.through] = slider.valueAsNumber);
  const where = `Slice ${slice + 1} of ${view.shape[plane.through]}, ${plane.order}`;
  document.getElementById("where").textContent = plane.order ? where : "Maximum, seen from the front";
  slider.setAttribute("aria-valuetext", where);
  const depths = plane.order ? [slice, slice + 1] : [0, view.shape[plane.through]];
  shown.pictures = shown.images.map(({ voxels, labels }) => ({
    suv: flatten(voxels, depths, (suv) => suv),
    labels: labels && flatten(labels, depths, (label) => RANK.get(label)),
  }));
  paint();
  markReference(depths);
  point(shown.pointer);
}

// A cross on the liver or aorta that gave the threshold, in each picture that passes through it.
function markReference([first, last]) {
  const {
    view: { shape, reference },
    plane: { across, down, through },
  } = shown;
  const inView = reference?.length > 0 && reference[through][0] < last && first <= reference[through][1];
  const place = (axis) => `${100 - (50 * (reference[axis][0] + reference[axis][1] + 1)) / shape[axis]}%`;
  const cross = document.querySelector("#after .cross");
  cross.hidden = !inView;
  if (inView) Object.assign(cross.style, { left: place(across), top: place(down) });
}

// For each pixel, the value that ranks highest between two depths.
function flatten(voxels, [first, last], rank) {
  const {
    view: { shape },
    plane: { across, down, through },
  } = shown;
  const strides = [shape[1] * shape[2], shape[2], 1];
  const [width, height] = [shape[across], shape[down]];
  const picture = new Float32Array(width * height);
  for (let column = 0; column < width; column++) {
    for (let depth = first; depth < last; depth++) {
      const start = (width - 1 - column) * strides[across] + depth * strides[through];
      for (let row = 0; row < height; row++) {
        const value = HALF[voxels[start + (height - 1 - row) * strides[down]]];
        const at = row * width + column;
        if (depth === first || rank(value) > rank(picture[at])) picture[at] = value;
      }
    }
  }
  return picture;
}

function paint() {
  panels.forEach(({ canvas, black }, index) => {
    if (!(black.valueAsNumber > 0))
      return canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    const { suv, labels } = shown.pictures[index];
    const [image, blackSuv] = [new ImageData(canvas.width, canvas.height), black.valueAsNumber];
    suv.forEach((value, at) => {
      const grey = 255 * (1 - Math.min(Math.max(value / blackSuv, 0), 1));
      const rgb = LABELS.get(labels?.[at])?.rgb.map((part) => OPACITY * part + (1 - OPACITY) * grey);
      image.data.set([...(rgb ?? [grey, grey, grey]), 255], 4 * at);
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
  });
}

function point(event) {
  if (!shown) return;
  shown.pointer = event;
  const canvas = event?.target;
  const box = canvas?.getBoundingClientRect();
  const cell = (share, count) => Math.min(Math.max(Math.floor(share * count), 0), count - 1);
  panels.forEach(({ readout }, index) => {
    if (!event) return (readout.textContent = "");
    const row = cell((event.clientY - box.top) / box.height, canvas.height);
    const at = row * canvas.width + cell((event.clientX - box.left) / box.width, canvas.width);
    const { suv, labels } = shown.pictures[index];
    const value = suv[at].toFixed(suv[at] < 1 ? 3 : suv[at] < 10 ? 2 : 1);
    readout.textContent = labels ? (LABELS.get(labels[at])?.name ?? "") : `SUV ${value}`;
  });
}

function scroll(event) {
  if (slider.disabled || event.ctrlKey) return;
  event.preventDefault();
  slider.valueAsNumber -= Math.sign(event.deltaY);
  move();
}

planes.addEventListener("change", turn);
slider.addEventListener("input", move);
