import numpy as np
import pytest
from scipy import ndimage

from monai_neurotx.data.study.cohort import Cohort, Scan
from monai_neurotx.io.volumes import write_volume
from monai_neurotx.modalities.volumes.review import review
from monai_neurotx.transforms.template import load_template, template_grid


def kinds():
    template, brain = load_template(64)
    image = template / np.percentile(template[brain], 85) * brain
    noise = np.random.default_rng(0).normal(size=image.shape)
    ventricles = ndimage.binary_erosion(brain, iterations=7) & (image < 0.5)
    return {
        "atrophied": np.where(ndimage.binary_dilation(ventricles, iterations=6), 0.2, image + 0.1 * noise)
        * brain,
        "noise": (1 + 0.3 * noise) * brain,
        "flat": (1 + 0.01 * noise) * brain,
        "inverted": (1.2 - image) * brain,
        "upside down": image[:, :, ::-1],
    }


@pytest.mark.parametrize(("kind", "image"), kinds().items(), ids=list(kinds()))
def test_only_ruined_volumes_are_withheld_at_one_correlation_with_the_template(tmp_path, kind, image):
    write_volume(image, template_grid(64), tmp_path / "image.nii.gz")
    qc = {"template_correlation": 0.4, "flags": []}
    scan = Scan("a", tmp_path / "raw.nii.gz", image=tmp_path / "image.nii.gz", shape=image.shape, qc=qc)
    review(Cohort(tmp_path, scans=[scan]))
    assert (scan.withheld is None) == (kind == "atrophied")
