"""An ONNX file as a model, run over a scan in windows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from petgate.errors import BadInput, Refused
from petgate.imaging.read import require_units
from petgate.imaging.volume import Volume
from petgate.models.model import THE_RECIPE, Inputs, Prediction
from petgate.models.outside.recipe import OutsideRecipe
from petgate.models.tiles import apply_in_tiles, resize, to_spacing

_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
#: By name, since the runtime also offers one that calls a cloud service. In full precision, as torch's is.
_PROVIDERS = {"CUDAExecutionProvider": {"use_tf32": "0"}, "CPUExecutionProvider": {}}
_LONGEST_MESSAGE = 300


class OnnxModel:
    def __init__(self, file: Path, recipe: OutsideRecipe) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [one for one in _PROVIDERS.items() if one[0] in onnxruntime.get_available_providers()]
        try:
            self._session = onnxruntime.InferenceSession(file, options, providers, enable_fallback=False)
        except Exception as error:  # the runtime's errors have no other base
            cause = f"ONNX Runtime cannot load {file.name} ({_words(error).replace(f'{file.parent}/', '')})"
            remedy = "Export it again, with any file of weights beside it"
            raise BadInput(THE_RECIPE, cause, remedy) from error
        self._recipe, (self._input, *others) = recipe, self._session.get_inputs() or [None]
        shape = [side if isinstance(side, int) else None for side in self._input.shape] if self._input else []
        if others or len(shape) not in (4, 5) or {*shape[:2]} - {1, None} or self._input.type not in _TYPES:
            cause = (
                f"{file.name} does not take one array of floats as (batch 1, channel 1, two or three axes)"
            )
            raise BadInput(THE_RECIPE, cause, "Export it so, or run it with `command`")
        self._in_slices, fixed = len(shape) == 4, [*shape[2:], 1][:3]
        self._window = recipe.window or fixed
        if any(side not in (None, given) for side, given in zip(fixed, self._window, strict=True)):
            cause = f"its window is {list(self._window)}, and {file.name} takes only {fixed}"
            raise BadInput(THE_RECIPE, cause, "Leave window out")

    def predict(self, inputs: Inputs) -> Prediction:
        recipe = self._recipe
        array, affine = replace(inputs.pet, stored_axes=tuple(recipe.axes)).as_stored()
        own_mm = tuple(np.linalg.norm(affine[:3, :3], axis=0))
        image = to_spacing(array, own_mm, recipe.spacing_mm or own_mm)
        x, y, z = (side or whole for side, whole in zip(self._window, image.shape, strict=True))
        dx, dy, dz = (int(side * recipe.overlap) for side in (x, y, z))
        found = resize(apply_in_tiles(self._run, image, (x, y, z), (dx, dy, dz)), array.shape)
        result = Volume.from_stored(found.numpy(), affine, inputs.pet.provenance, Path()).array
        try:
            require_units(result, recipe.gives, THE_RECIPE)
        except BadInput as error:
            raise Refused(f"got no result: the network's output is unusable, as {error.cause}.") from error
        return Prediction(np.ascontiguousarray(result))

    def _run(self, windows: torch.Tensor) -> torch.Tensor:
        units = self._recipe.units
        scaled = (windows.numpy() - units.input[0]) / (units.input[1] - units.input[0])
        scaled = (scaled.clip(0, 1) if units.clip else scaled).astype(_TYPES[self._input.type])
        outputs = [self._run_one(one[None, ..., 0] if self._in_slices else one[None]) for one in scaled]
        found = np.reshape(outputs, windows.shape).astype(np.float32)
        return torch.from_numpy(units.output[0] + found * (units.output[1] - units.output[0]))

    def _run_one(self, window: Any) -> Any:
        try:
            output = self._session.run(None, {self._input.name: window})[0]
        except Exception as error:
            cause = f"the network failed on an array of {window.shape}; it may need a `window`"
            raise Refused(f"got no result: {cause} ({_words(error)}).") from error
        if np.shape(output) != window.shape:
            raise Refused(
                f"got no result: the network gave {np.shape(output)} for an array of {window.shape}."
            )
        return output


def _words(error: Exception) -> str:
    return " ".join(str(error).split())[-_LONGEST_MESSAGE:]
