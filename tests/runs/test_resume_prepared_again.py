"""A run on raw scans goes on after its cache is lost, though preparing again may change the last bits."""

import pytest

from monai_neurotx.io.tables import write_table
from monai_neurotx.runs.resuming import _changed_data
from monai_neurotx.runs.run import Run


def cohort(digests):
    return [{"participant_id": "sub-1", "label": "F", "split": "train", "digests": digests}]


@pytest.mark.parametrize(
    ("digests", "atlas", "refused"),
    [
        ("raw rounded", False, False),
        ("resaved image", False, False),
        ("other another", False, True),
        ("raw rounded", True, True),  # The atlas or the confounds may be others.
    ],
)
def test_the_same_file_is_the_same_scan(tmp_path, digests, atlas, refused):
    write_table(tmp_path / "cohort.tsv", cohort("raw image"))
    if atlas:
        (tmp_path / "configs").mkdir()
        (tmp_path / "configs" / "atlas.nii.gz").touch()
    assert bool(_changed_data(Run(tmp_path, {}), cohort(digests), explained=False)) == refused
