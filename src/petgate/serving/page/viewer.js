// Two images on one grid, side by side. Voxels are half floats, indexed [right][front][head].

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

// `images` gives each panel its title, its voxels and the SUV that is black; and perhaps `numbers`, the focus of each
// voxel, with `foci`, which maps a number to its name, its colour and whether it counts as tumour.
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

// Other foci in the same scan, seen as before.
export function update(images) {
  shown.images = images;
  move();
}

export function goTo(voxel) {
  [shown.slices, shown.target] = [[...voxel], voxel];
  if (!shown.plane.order) planes.querySelector("[value=coronal]").checked = true;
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
  shown.pictures = shown.images.map((image) => flatten(image, depths));
  paint();
  mark("#after .cross", view.reference, depths);
  mark(".ring", shown.target?.map((at) => [at, at]), depths);
  point(shown.pointer);
}

// Puts a sign on a box of voxels, in each picture that passes through it.
function mark(selector, box, [first, last]) {
  const {
    view: { shape },
    plane: { across, down, through },
  } = shown;
  const inView = box?.length > 0 && box[through][0] < last && first <= box[through][1];
  const place = (axis) => `${100 - (50 * (box[axis][0] + box[axis][1] + 1)) / shape[axis]}%`;
  for (const sign of document.querySelectorAll(selector)) {
    sign.hidden = !inView;
    if (inView) Object.assign(sign.style, { left: place(across), top: place(down) });
  }
}

// For each pixel, the SUV and the focus of one voxel between two depths: the hottest. But a focus comes before
// what is in none, and what may be disease before an organ.
function flatten({ voxels, numbers, foci }, [first, last]) {
  const {
    view: { shape },
    plane: { across, down, through },
  } = shown;
  const strides = [shape[1] * shape[2], shape[2], 1];
  const [width, height] = [shape[across], shape[down]];
  const [suv, focus] = [new Float32Array(width * height).fill(-Infinity), new Uint16Array(width * height)];
  const tiers = new Uint8Array(1 << 16);
  foci?.forEach(({ tumour }, number) => (tiers[number] = tumour ? 2 : 1));
  for (let column = 0; column < width; column++) {
    for (let depth = first; depth < last; depth++) {
      const start = (width - 1 - column) * strides[across] + depth * strides[through];
      for (let row = 0; row < height; row++) {
        const from = start + (height - 1 - row) * strides[down];
        const at = row * width + column;
        const number = numbers ? numbers[from] : 0;
        if ((tiers[number] - tiers[focus[at]] || HALF[voxels[from]] - suv[at]) > 0) {
          suv[at] = HALF[voxels[from]];
          focus[at] = number;
        }
      }
    }
  }
  return { suv, focusAt: (at) => foci?.get(focus[at]) };
}

function paint() {
  panels.forEach(({ canvas, black }, index) => {
    if (!(black.valueAsNumber > 0))
      return canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    const { suv, focusAt } = shown.pictures[index];
    const [image, blackSuv] = [new ImageData(canvas.width, canvas.height), black.valueAsNumber];
    suv.forEach((value, at) => {
      const grey = 255 * (1 - Math.min(Math.max(value / blackSuv, 0), 1));
      const rgb = focusAt(at)?.rgb.map((part) => OPACITY * part + (1 - OPACITY) * grey);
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
    const { suv, focusAt } = shown.pictures[index];
    const value = suv[at].toFixed(suv[at] < 1 ? 3 : suv[at] < 10 ? 2 : 1);
    readout.textContent = [focusAt(at)?.name, `SUV ${value}`].filter(Boolean).join(", ");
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
