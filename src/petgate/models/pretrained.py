"""The shipped models, for use as they are: with no workspace, and so with no verdict."""

import shutil

from petgate.imaging.volume import Provenance
from petgate.models.apply import Deployed, Standing
from petgate.models.domain import Domain, Traits
from petgate.models.lineage import Lineage
from petgate.models.stored import StoredModel
from petgate.models.weights import SHIPPED_FEPU, SHIPPED_PHYSICS, read_record
from petgate.outputs import scratch_folder
from petgate.quantify.outline import Appearance, Spacing

#: In place of a recipe's name.
PRETRAINED = "pretrained"


def deploy_pretrained(task: str) -> Deployed:
    """`physics` or `fepu`. As any model outside a registry, it is version 0, and unpromoted."""
    standing = Standing(task, f"{task}/0", PRETRAINED, promoted=False, verdict="none")
    if task == "attenuation":
        from petgate.models.physics.model import PhysicsModel

        domain = Domain.spanning(
            [_traits(**scan) for scan in read_record(SHIPPED_PHYSICS)["traits"]], corrected=False
        )
        return Deployed(PhysicsModel.pretrained(SHIPPED_PHYSICS), standing, domain, passed=False)
    with scratch_folder() as folder:
        shutil.unpack_archive(SHIPPED_FEPU, folder)
        lineage = Lineage.load(folder)
        model = StoredModel.open(folder, lineage.kind_name, PRETRAINED, None).load()
    # It is meant for any scanner, so those that it happened to learn from are no limit.
    domain = lineage.domain.model_copy(update={"scanners": None, "reconstructions": None, "with_ct": None})
    return Deployed(model, standing, domain, passed=False)


def _traits(tof: bool, looks: list[float], voxel_mm: Spacing, slices: int) -> Traits:
    header = Provenance(simulated=True, corrected=False, calibrated=True, tracer="FDG", tof=tof)
    return Traits(header, Appearance(*looks), voxel_mm, slices * voxel_mm[2], with_ct=False)
