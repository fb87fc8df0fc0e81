"""A multimodal run, and the cohort that it is applied to."""

from dataclasses import replace
from functools import cached_property

from monai_neurotx.bundle.applied_cohort import AppliedCohort
from monai_neurotx.bundle.features import as_trained
from monai_neurotx.bundle.input_checks import multimodal
from monai_neurotx.bundle.inputs import input_subjects
from monai_neurotx.data.items import KEPT_BYTES, loader_of
from monai_neurotx.data.phenotypes.covariates import Covariates
from monai_neurotx.engines.distributed import say
from monai_neurotx.members.features import TableRidge
from monai_neurotx.members.inputs import state_of
from monai_neurotx.modalities.multimodal.inputs import Input
from monai_neurotx.runs.inputs import stack_states
from monai_neurotx.views.subjects import Subjects


class AppliedInputs(AppliedCohort):
    """The `cohort` of a config that applies a multimodal run. Its scans are visits.

    Args:
        settings: the job's, whose `bundle_root` is the run.
    """

    @cached_property
    def features(self) -> None:  # type: ignore[override]
        """Tables are inputs like the others."""
        return None

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """Those that these participants have. Tables are read as the run knows them, and doubts are said."""
        cohort, state = self.opened.cohort, stack_states(self.run)[0]
        inputs = dict(multimodal(self.modality).inputs)
        for name, own in inputs.items():
            scans = [scan for scan in cohort.scans if name in scan.inputs_used]
            if own.tables and scans:
                ridge = TableRidge().load_state(state_of(name, state))
                inputs[name] = replace(own, tables=as_trained(own.tables, ridge, cohort, scans))
        return inputs

    def announce(self) -> None:
        self.inputs  # noqa: B018 (it adds to the cohort's flags and warnings)
        for line in self.modality.overview(self.opened.cohort):
            say(line)
        super().announce()

    def visits(self, covariates: Covariates | None = None) -> Subjects:
        scanned = {
            name: Subjects.of(
                [], loader_of(own.run.component("preprocessing"), KEPT_BYTES), self.settings.cache
            )
            for name, own in self.inputs.items()
            if own.run
        }
        return input_subjects(self.scans, self.inputs, scanned, covariates)
